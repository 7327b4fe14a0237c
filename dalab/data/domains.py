"""A domain: examples with their names and, perhaps, labels. One string names it everywhere."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dalab.data import digits, moons
from dalab.data.benchmarks import BENCHMARKS, benchmark_folder
from dalab.data.files import Labelled, read_path
from dalab.data.images import Item
from dalab.errors import DalabError, unknown
from dalab.storage import atomic, cache_folder, fingerprint

Spelling = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

MAX_EXAMPLES = 1_000_000
EMBEDDED = {"digits": digits, "moons": moons}
NAMED = [f"{family}/{name}" for family, module in EMBEDDED.items() for name in module.DOMAINS] + [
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
    if x.dtype != np.uint8:
        x = np.round(x * (255.0 if x.max() <= 1 else 1.0)).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(x, (*x.shape[:3], 3)))


def _to_numpy(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def _label(value: Any) -> str | None:
    if value is None or value != value:  # NaN marks a missing label too
        return None
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def from_array(name: str, x: Any, y: Any = None) -> Domain:
    """A domain from features (N x D) or images (N x H x W, N x H x W x C or N x C x H x W)."""
    x = _to_numpy(x)
    if x.ndim not in (2, 3, 4) or x.dtype.kind not in "buif" or 0 in x.shape[1:]:
        raise DalabError(
            f"{name} must hold numbers, as N x D features or N images, but it has shape {x.shape} "
            f"and type {x.dtype}."
        )
    _check_size(name, len(x))
    if len(bad := np.flatnonzero(~np.isfinite(x).reshape(len(x), -1).all(axis=1))):
        raise DalabError(f"{name} has NaN or infinite values in {len(bad)} row(s), first {bad[0]}.")
    y = np.full(len(x), None) if y is None else _to_numpy(y)
    if y.shape != (len(x),):
        raise DalabError(f"{name} has {len(x)} examples, but its labels have shape {y.shape}.")
    x = x.astype(np.float32) if x.ndim == 2 else _as_image_bytes(name, x)
    paths = [f"{name}/{row}" for row in range(len(x))]
    return Domain(list(x), paths, [name] * len(x), [_label(value) for value in y.tolist()])


def _embedded(family: str, name: str) -> Domain:
    module = EMBEDDED[family]
    recipe = Path(module.__file__ or "").read_text("utf-8")  # new code makes new data
    file = cache_folder(family) / f"{name}-{fingerprint(recipe)}.npz"
    if not file.exists():
        x, y = module.DOMAINS[name]()
        with atomic(file) as temporary, temporary.open("wb") as opened:
            np.savez(opened, x=x, y=y)
    with np.load(file) as arrays:
        return from_array(f"{family}/{name}", arrays["x"], arrays["y"])


def _from_files(name: str, found: Labelled) -> Domain:
    _check_size(name, len(found))
    files, labels = zip(*found, strict=True)
    return Domain(list(files), [str(file) for file in files], [name] * len(files), list(labels))


def _load_one(name: str) -> Domain:
    family, _, domain = name.partition("/")
    if name in NAMED and family in EMBEDDED:
        return _embedded(family, domain)
    if name in NAMED:
        return _from_files(name, read_path(benchmark_folder(family, domain)))
    path = Path(name).expanduser()
    if not name or not path.exists():
        nearby = [
            str(each) for each in path.parent.glob("[!.]*") if each.suffix in ("", path.suffix)
        ]
        raise unknown("domain, folder or file", name, NAMED + nearby[:1000])
    return _from_files(name, read_path(path))


def load_domain(spelling: Spelling) -> Domain:
    """Read one domain, or several: in a list, or joined by commas."""
    if isinstance(spelling, str) and not os.path.exists(spelling):  # noqa: PTH110 (any length)
        spelling = [part.strip() for part in spelling.split(",")]
    names = [spelling] if isinstance(spelling, str | os.PathLike) else spelling
    if not isinstance(names, Sequence) or not names:
        raise DalabError(
            f"A domain is a name or a path, not {spelling!r}. If papermill has turned a folder's "
            "name into a number, pass it with -r instead of -p."
        )
    return Domain.pool([_load_one(str(name)) for name in names])
