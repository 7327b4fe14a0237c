"""Find the images, and their labels, in a folder, a list file or a CSV file."""

import csv
import io
import os
import re
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path

from dalab.data.images import SUFFIXES
from dalab.errors import DalabError, DalabWarning, listing

Labelled = list[tuple[Path, str | None]]

MAX_LIST_BYTES = 200 * 2**20
LITTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
# Paths and labels may both hold spaces, so the path is taken to end at its image suffix.
LIST_LINE = re.compile(
    rf"""["']?(?P<path>.+?(?:{"|".join(map(re.escape, sorted(SUFFIXES)))}))["']?"""
    r"""(?:[\s,;]+["']?(?P<label>[^/\\]*?)["']?[\s,;]*)?""",
    re.IGNORECASE,
)


def _is_image(file: Path) -> bool:
    if file.suffix.lower() in SUFFIXES:
        return True
    if file.suffix or not file.is_file():
        return False
    with file.open("rb") as opened:  # images saved from the web often have no suffix
        return opened.read(4).startswith((b"\xff\xd8\xff", b"\x89PNG", b"RIFF"))


def _entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """The subfolders and the images directly in a folder, without hidden files or litter."""
    folders, images = [], []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name in LITTER:
            continue
        if entry.is_dir():
            folders.append(folder / entry.name)
        elif _is_image(folder / entry.name):
            images.append(folder / entry.name)
    return folders, images


def images_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every image at any depth. Links are followed, except back up into a folder `above`."""
    if folder.resolve() not in above:
        folders, images = _entries(folder)
        yield from images
        for subfolder in folders:
            yield from images_under(subfolder, above | {folder.resolve()})


def read_folder(folder: Path) -> Labelled:
    """Images in class folders take the folder's name as their label. Loose images have none."""
    folders, loose = _entries(folder)
    if not loose and [subfolder.name for subfolder in folders] == ["images"]:
        return read_folder(folders[0])  # Office-31's authors put the classes one level down
    above = frozenset({folder.resolve()})
    classes = {sub.name: list(images_under(sub, above)) for sub in folders}
    if empty := [name for name, images in classes.items() if not images]:
        message = f"{folder}: these class folders hold no images and are left out: {listing(empty)}"
        warnings.warn(message, DalabWarning, stacklevel=2)
    found: Labelled = [(image, name) for name, images in classes.items() for image in images]
    return found + [(image, None) for image in loose]


def _list_rows(file: Path, text: str) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if match := LIST_LINE.fullmatch(line):
            yield match["path"], match["label"] or ""
        elif line and not line.startswith("#") and line.lower().split() != ["path", "label"]:
            raise DalabError(
                f"{file}, line {number}: expected an image's path and then its label, "
                f"but found {line[:200]!r}."
            )


def _csv_rows(file: Path, text: str) -> Iterator[tuple[str, str]]:
    first_line = text.lstrip().partition("\n")[0]
    reader = csv.reader(
        io.StringIO(text), delimiter=max(",;\t", key=first_line.count), skipinitialspace=True
    )
    rows = (cells for row in reader if any(cells := [cell.strip() for cell in row]))
    header = [name.lower() for name in next(rows, [])]
    named = [name for name in header if name]
    # A lone "path" is an unlabelled list. Beside other columns, the labels are probably misnamed.
    if named != ["path"] and (named.count("path"), named.count("label")) != (1, 1):
        raise DalabError(
            f"{file}: the first row must name the columns 'path' and 'label', once each (or 'path' "
            f"alone, with no labels), but it holds {listing(map(repr, header)) or 'nothing'}."
        )
    for cells in rows:
        row = dict(zip(header, cells, strict=False))
        if any(cells[len(header) :]) or not row.get("path"):
            raise DalabError(
                f"{file}, line {reader.line_num}: {cells} does not fit the columns {header}. "
                "Each row needs a path, and a value that holds the separator needs quotes."
            )
        yield row["path"], row.get("label", "")


def _locate(folder: Path, listed: str) -> Path:
    """A listed path, which Windows writes with backslashes and macOS with accents split off."""
    path = folder / listed.replace("\\", "/")
    return path if path.exists() else Path(unicodedata.normalize("NFC", str(path)))


def read_list(file: Path) -> Labelled:
    """A `.txt` file of `path label` lines, or a `.csv` file. Paths are relative to the file."""
    if file.stat().st_size > MAX_LIST_BYTES:
        raise DalabError(f"{file} is over the limit of {MAX_LIST_BYTES // 2**20} MB for a list.")
    try:
        text = file.read_text("utf-8-sig")
        rows = list((_csv_rows if file.suffix.lower() == ".csv" else _list_rows)(file, text))
    except UnicodeDecodeError:
        raise DalabError(f"{file} is not UTF-8 text. Save it again as UTF-8.") from None
    except csv.Error as error:
        raise DalabError(f"{file} is not a valid CSV file: {error}.") from None
    found = [(_locate(file.parent, path), label or None) for path, label in rows]
    if missing := [path for path, _ in found if not path.is_file()]:
        raise DalabError(
            f"{file} lists {len(missing):,} file(s) that do not exist (paths are relative to the "
            f"list's own folder): {listing(missing, most=10)}"
        )
    return found


def read_path(path: Path) -> Labelled:
    """Whatever a path names: a folder, a list of images, or one image."""
    if path.is_dir():
        return read_folder(path)
    if path.suffix.lower() in (".txt", ".csv"):
        return read_list(path)
    if _is_image(path):
        return [(path, None)]
    raise DalabError(f"{path} is not a folder, an image, or a .txt or .csv list of images.")
