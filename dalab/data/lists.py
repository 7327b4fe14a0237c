"""Read a list of images and their labels: a table with a header, or `path label` lines."""

import csv
import io
import math
import re
import unicodedata
import warnings
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from charset_normalizer import from_bytes

from dalab.data.files import SPLIT, Labelled
from dalab.data.images import SUFFIXES
from dalab.data.names import class_key
from dalab.errors import DalabError, DalabWarning, listing

LIST_SUFFIXES = (".txt", ".csv", ".tsv")
MAX_LIST_BYTES = 200 * 2**20
# In order of preference. A short list holds too little text to tell "crème" from "crčme".
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
PATH_COLUMNS = ("path", "filepath", "filename", "file", "imagepath", "imagename", "image", "img")
LABEL_COLUMNS = ("label", "labels", "class", "classname", "category")

# Paths and labels may both hold spaces, so a path is taken to end at its image suffix, or at the
# row number of an embedded example: digits/mnist/17.
SUFFIX = "|".join(map(re.escape, sorted(SUFFIXES)))
LINE = re.compile(
    rf"""["']?(?P<path>.+?(?:{SUFFIX})|\w+(?:/\w+)?/\d+)["']?"""
    rf"(?P<rest>[\s,;](?!.*[/\\].*(?:{SUFFIX})).*|)",
    re.IGNORECASE,
)
FURTHER_COLUMNS = re.compile(rf"(?:\s+(?:-?\d[\d.e-]*|{SPLIT.pattern}))+$", re.IGNORECASE)


def _label_among_words(file: Path, path: str, text: str) -> str:
    """Tell a label of several words ("desk lamp") from a label and more columns ("mug 0.95")."""
    words, folder = text.split(), class_key(Path(path.replace("\\", "/")).parent.name)
    for count in range(1, len(words) + 1):
        if class_key(label := " ".join(words[:count])) == folder:
            return label
    label = FURTHER_COLUMNS.sub("", text)
    if label != text and words[len(label.split())].isdigit() and not label[-1].isdigit():
        raise DalabError(
            f"{file}: the label of {path} could be {text!r} or {label!r}. Put quotes around each "
            "label, or tabs between the columns."
        )
    return label


def _line_rows(file: Path, lines: list[str]) -> list[tuple[str, str]]:
    rows: list[tuple[str, str]] = []
    spaced = []  # the rows where nothing marks the end of the label
    for number, line in enumerate(map(str.strip, lines), start=1):
        if match := LINE.fullmatch(line):
            rest = match["rest"].strip()
            if rest.startswith((",", ";")):
                label = next(csv.reader([rest], delimiter=rest[0], skipinitialspace=True))[1]
            elif quoted := re.match(r"""(["'])(.*?)\1(?!\w)""", rest):
                label = quoted[2]
            else:
                label = rest.partition("\t")[0].rstrip(",;")
                if label and "\t" not in line:
                    spaced.append(len(rows))
            rows.append((match["path"], label.strip()))
        # Plain words above the first image are a title, unless they may head other columns.
        elif line and line[0] != "#" and (rows or re.search(r"[,;\t/\\]|(?i:predict)", line)):
            raise DalabError(
                f"{file}, line {number}: expected an image's path and then its label, or a header "
                f"with the columns 'path' and 'label', but found {line[:200]!r}."
            )
    if all(" " in rows[row][1] for row in spaced):  # a further column would be on every line
        for row in spaced:
            rows[row] = rows[row][0], _label_among_words(file, *rows[row])
    return rows


def _header_line(lines: list[str]) -> int | None:
    """Where a table's header is: above the first image, but perhaps below a title."""
    above = takewhile(lambda line: not LINE.fullmatch(line.strip()), lines)
    cells = [{class_key(cell.strip('" ')) for cell in re.split("[,;\t]", line)} for line in above]
    headers = [number for number, names in enumerate(cells) if names & {*PATH_COLUMNS}]
    return max(headers, key=lambda number: bool(cells[number] & {*LABEL_COLUMNS}), default=None)


def _column(file: Path, header: list[str], names: tuple[str, ...]) -> int | None:
    """The column called `names[0]`, or else by one of the other names."""
    wanted = names[:1] if names[0] in header else names
    found = [column for column, name in enumerate(header) if name in wanted]
    if len(found) > 1:
        raise DalabError(
            f"{file}: any of the columns {listing(header[column] for column in found)} could hold "
            f"the {names[0]}. Call exactly one of them {names[0]!r}."
        )
    return found[0] if found else None


def _table_rows(file: Path, lines: list[str], start: int) -> Iterator[tuple[str, str]]:
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", ","]  # a comma is the likeliest to be part of a column's name
    # The added comma is the separator of a table that has only one column.
    separator = sniffer.sniff(lines[start].rstrip("\n") + ",", delimiters="\t;,").delimiter
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    header = [class_key(name) for name in next(reader)]
    path, label = _column(file, header, PATH_COLUMNS), _column(file, header, LABEL_COLUMNS)
    if label is None and sum(map(bool, header)) > 1 and "prediction" not in header:
        message = f"{file} is read as unlabelled: no column of {listing(header)} is called 'label'."
        warnings.warn(message, DalabWarning, stacklevel=2)
    for row in reader:
        # `write_csv` puts an apostrophe before text that a spreadsheet would run as a formula.
        cells: dict[int | None, str] = {
            column: re.sub(r"^'(?=[=+\-@])", "", cell.strip()) for column, cell in enumerate(row)
        }
        if cells.get(path) and not "".join(row[len(header) :]).strip():
            yield cells[path], cells.get(label, "")
        elif any(cells.values()):
            raise DalabError(
                f"{file}, line {start + reader.line_num}: {row} does not fit the columns {header}. "
                "Each row needs a path, and a value that holds the separator needs quotes."
            )


def _locate(folder: Path, listed: str) -> Path:
    """A listed path, which Windows writes with backslashes and macOS with accents split off."""
    listed = listed.replace("\\", "/")
    forms = (folder / unicodedata.normalize(form, listed) for form in ("NFC", "NFD"))
    return folder / listed if (folder / listed).exists() else max(forms, key=Path.exists)


def read_list(file: Path) -> Labelled:
    """The paths that a list names, with their labels as written. The files need not exist."""
    if file.stat().st_size > MAX_LIST_BYTES:
        raise DalabError(f"{file} is over the limit of {MAX_LIST_BYTES // 2**20} MB for a list.")
    readings = from_bytes(file.read_bytes(), cp_isolation=ENCODINGS, threshold=math.inf)
    text = min(readings, key=lambda reading: ENCODINGS.index(reading.encoding), default=None)
    if text is None:
        raise DalabError(f"{file} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8.")
    lines = io.StringIO(str(text), newline=None).readlines()
    start = _header_line(lines)
    try:
        rows = _line_rows(file, lines) if start is None else list(_table_rows(file, lines, start))
    except csv.Error as error:
        raise DalabError(f"{file} is not a valid CSV file: {error}.") from None
    # A run's own lists give paths as the run was given them: from the working folder.
    relative = (path for path, _ in rows if not Path(path).is_absolute())
    beside = any(_locate(file.parent, path).exists() for path in relative)
    return [(_locate(file.parent if beside else Path(), path), y or None) for path, y in rows]
