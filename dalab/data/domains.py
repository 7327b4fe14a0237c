"""A domain: examples with their names and, perhaps, labels. One string names it everywhere."""

import os
import zipfile
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dalab.data import digits, moons
from dalab.data.benchmarks import BENCHMARKS, benchmark_folder
from dalab.data.files import Labelled, is_image, read_folder
from dalab.data.images import Item, to_bytes
from dalab.data.lists import LIST_SUFFIXES, read_list
from dalab.data.names import PLACEHOLDERS, class_key
from dalab.data.storage import atomic, cache_paths, fingerprint, writing_cache
from dalab.errors import DalabError, listing, unknown

type Spelling = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

MAX_EXAMPLES = 1_000_000
EMBEDDED = {"digits": digits, "moons": moons}
BUILT_IN = [f"{family}/{name}" for family, module in EMBEDDED.items() for name in module.DOMAINS]
NAMED = BUILT_IN + [
    f"{family}/{name}" for family, benchmark in BENCHMARKS.items() for name in benchmark.counts
]


@dataclass(frozen=True, repr=False)
class Domain:
    """Examples from one domain, or from several pooled. Each list has an entry for each example."""

    items: list[Item]
    paths: list[str]
    domains: list[str]
    labels: list[str | None]

    def __len__(self) -> int:
        return len(self.items)

    def __repr__(self) -> str:
        return f"Domain({self.name!r}, {len(self):,} examples)"

    @staticmethod
    def pool(domains: Sequence["Domain"]) -> "Domain":
        columns = zip(*(vars(domain).values() for domain in domains), strict=True)
        return Domain(*([value for part in column for value in part] for column in columns))

    def take(self, rows: Iterable[int]) -> "Domain":
        kept = list(rows)
        return Domain(*([column[row] for row in kept] for column in vars(self).values()))

    def without_placeholders(self, classes: Collection[str]) -> "Domain":
        """-1, NA and the like mean "no label", unless one of `classes` or a folder is so called."""
        known = set(map(class_key, classes))
        marks = {y for y in self.labels if y and PLACEHOLDERS & {y, class_key(y)}}
        blank = {mark for mark in marks if class_key(mark) not in known}
        labels = [
            None if label in blank and label not in Path(path).parts else label
            for path, label in zip(self.paths, self.labels, strict=True)
        ]
        return replace(self, labels=labels)

    @property
    def name(self) -> str:
        return ",".join(dict.fromkeys(self.domains))

    @property
    def shapes(self) -> set[str]:
        """What the examples are: "images", or "64 features". Only like can be pooled with like."""
        return {
            "images" if isinstance(item, Path) or item.ndim == 3 else f"{len(item)} features"
            for item in self.items
        }


def _check_size(name: str, count: int) -> None:
    if count == 0:
        raise DalabError(f"{name} holds no images.")
    if count > MAX_EXAMPLES:
        raise DalabError(f"{name} has {count:,} examples; the limit is {MAX_EXAMPLES:,}.")


def _as_image_bytes(name: str, x: np.ndarray) -> np.ndarray:
    """N x H x W x 3 bytes, from grey or colour images with their channels first or last."""
    x = x[..., None] if x.ndim == 3 else x
    x = x if x.shape[-1] in (1, 3) else np.moveaxis(x, 1, -1)
    if x.shape[-1] not in (1, 3) or x.min() < 0 or x.max() > 255:
        raise DalabError(
            f"{name}: images need 1 or 3 channels, and values from 0 to 1 or from 0 to 255. These "
            f"have shape {x.shape} and run from {x.min():g} to {x.max():g}. Undo any normalisation."
        )
    x = x if x.dtype == np.uint8 else to_bytes(x)
    return np.ascontiguousarray(np.broadcast_to(x, (*x.shape[:3], 3)))


def to_numpy(values: Any) -> np.ndarray:
    if "bfloat16" in str(getattr(values, "dtype", "")):  # NumPy has no such type
        values = values.float() if hasattr(values, "detach") else values.astype(np.float32)
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def as_label(value: Any) -> str | None:
    text = "" if value is None else str(value).strip()
    if text in ("", "nan", "<NA>"):  # how NumPy's and pandas's missing values print
        return None
    return str(int(value)) if isinstance(value, float) and value.is_integer() else text


def column_names(x: Any) -> list[str] | None:
    """A DataFrame's columns, found without importing pandas. None for anything else."""
    return [str(name) for name in x.columns] if hasattr(x, "columns") else None


def _table_values(name: str, table: Any, columns: Sequence[str] | None) -> np.ndarray:
    """A DataFrame's numbers, in the order of the source's `columns`."""
    table = table.rename(columns=str)
    if columns is not None and list(table.columns) != list(columns):
        if sorted(table.columns) != sorted(set(columns)):
            odd = sorted({*table.columns} ^ {*columns}) or "none, but some names are repeated"
            raise DalabError(f"{name} must have the source's columns. In only one of them: {odd}.")
        table = table[list(columns)]
    types = table.infer_objects().dtypes.items()
    if text := [column for column, dtype in types if dtype.kind not in "buif"]:
        raise DalabError(f"{name} has columns that are not numbers: {listing(text)}.")
    return table.to_numpy(dtype=float, na_value=np.nan)


def from_array(name: str, x: Any, y: Any = None, columns: Sequence[str] | None = None) -> Domain:
    """A domain from features (N x D) or images (N x H x W, N x H x W x C or N x C x H x W)."""
    x = _table_values(name, x, columns) if column_names(x) else to_numpy(x)
    if x.ndim not in (2, 3, 4) or x.dtype.kind not in "buif" or 0 in x.shape[1:]:
        raise DalabError(
            f"{name} must hold numbers, as N x D features or N images, but it has shape {x.shape} "
            f"and type {x.dtype}."
        )
    _check_size(name, len(x))
    if len(bad := np.flatnonzero(~np.isfinite(x).reshape(len(x), -1).all(axis=1))):
        raise DalabError(f"{name} has NaN or infinite values in {len(bad)} row(s), first {bad[0]}.")
    y = np.full(len(x), None) if y is None else to_numpy(y)
    if y.shape not in ((len(x),), (len(x), 1)):
        raise DalabError(f"{name} has {len(x)} examples, but its labels have shape {y.shape}.")
    x = x.astype(np.float32) if x.ndim == 2 else _as_image_bytes(name, x)
    paths = [f"{name}/{row}" for row in range(len(x))]
    return Domain(
        list(x), paths, [name] * len(x), [as_label(value) for value in y.ravel().tolist()]
    )


def _embedded(name: str) -> Domain:
    family, _, domain = name.partition("/")
    module = EMBEDDED[family]
    recipe = Path(module.__file__ or "").read_text("utf-8")  # new code makes new data
    file = f"{domain}-{fingerprint(recipe)}.npz"
    missing_or_damaged = suppress(OSError, EOFError, ValueError, zipfile.BadZipFile)
    for folder in cache_paths(family):
        with missing_or_damaged, (folder / file).open("rb") as cached, np.load(cached) as arrays:
            return from_array(name, arrays["x"], arrays["y"])
    x, y = module.DOMAINS[domain]()
    with writing_cache(family) as folder, atomic(folder / file) as new, new.open("wb") as opened:
        np.savez(opened, x=x, y=y)
    return from_array(name, x, y)


def _from_files(name: str, found: Labelled) -> Domain:
    _check_size(name, len(found))
    files, labels = zip(*found, strict=True)
    return Domain(list(files), [str(file) for file in files], [name] * len(files), list(labels))


def _from_list(name: str, file: Path) -> Domain:
    """A list may name embedded examples, such as digits/mnist/17, as well as files."""
    listed = _from_files(name, read_list(file))
    for folder in {Path(path).parent.as_posix() for path in listed.paths}.intersection(BUILT_IN):
        embedded = _embedded(folder)
        arrays = dict(zip(map(Path, embedded.paths), embedded.items, strict=True))
        pairs = zip(listed.paths, listed.items, strict=True)
        listed = replace(listed, items=[arrays.get(Path(path), item) for path, item in pairs])
    return listed


def require_files(listed: Domain) -> None:
    if missing := [item for item in listed.items if isinstance(item, Path) and not item.is_file()]:
        raise DalabError(
            f"{listed.name} lists {len(missing):,} file(s) that do not exist (paths start at the "
            f"list's own folder, or else all at the working folder): {listing(missing, most=10)}"
        )


def _load_one(name: str, classes: Collection[str], must_exist: bool) -> Domain:
    if name in BUILT_IN:
        return _embedded(name)
    path = benchmark_folder(*name.split("/")) if name in NAMED else Path(name).expanduser()
    if not name or not path.exists():
        nearby = [
            str(each) for each in path.parent.glob("[!.]*") if each.suffix in ("", path.suffix)
        ]
        raise unknown("domain, folder or file", name, NAMED + nearby[:1000])
    if path.is_dir():
        return _from_files(name, read_folder(path, classes))
    if is_image(path):
        return _from_files(name, [(path, None)])
    if path.suffix.lower() not in LIST_SUFFIXES:
        raise DalabError(
            f"{path} is not a folder, an image, or a list of images ({listing(LIST_SUFFIXES)}). "
            "Unpack an archive first, and save a spreadsheet as CSV."
        )
    listed = _from_list(name, path)
    if must_exist:
        require_files(listed)
    return listed


def load_domain(
    spelling: Spelling, classes: Collection[str] = (), must_exist: bool = True
) -> Domain:
    """Read one domain, or several: in a list, or joined by commas.

    A folder named after one of the source's `classes` is never taken for a split or a wrapper.
    """
    if isinstance(spelling, str) and not os.path.exists(spelling):  # noqa: PTH110 (any length)
        spelling = [part.strip() for part in spelling.split(",")]
    names = [spelling] if isinstance(spelling, str | os.PathLike) else spelling
    if not isinstance(names, Sequence) or not names:
        raise DalabError(
            f"A domain is a name or a path, not {spelling!r}. If papermill has turned a folder's "
            "name into a number, pass it with -r instead of -p."
        )
    return Domain.pool([_load_one(str(name), classes, must_exist) for name in names])


def load_examples(given: Any, columns: Sequence[str] | None = None) -> Domain:
    """Whatever a user asks about: an array, a tensor, a DataFrame, or any spelling of a domain."""
    parts = given if isinstance(given, list | tuple) else [given]
    if all(isinstance(part, str | os.PathLike) for part in parts):
        return load_domain(given)
    return from_array("input", given, columns=columns)
