"""Where files live, and how to write them so that a kill leaves nothing half done."""

import hashlib
import json
import os
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platformdirs import user_cache_path

from dalab.errors import DalabError

if TYPE_CHECKING:
    import pandas as pd

PARTIAL = ".partial"


def data_folder() -> Path:
    """Where the benchmarks are: `$DALAB_DATA`."""
    return Path(os.environ.get("DALAB_DATA") or user_cache_path("dalab") / "data").expanduser()


def cache_paths(name: str) -> list[Path]:
    """Where to look, in order. A read-only `$DALAB_CACHE` is shared, and comes second."""
    own = user_cache_path("dalab")
    given = Path(os.environ.get("DALAB_CACHE") or own).expanduser()
    is_shared = given.is_dir() and not os.access(given, os.W_OK)
    return [own / name, given / name] if is_shared else [given / name]


@contextmanager
def writing_cache(name: str) -> Iterator[Path]:
    """A folder to write in, for files that can be made again."""
    folder = cache_paths(name)[0]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
    except (OSError, sqlite3.Error) as error:  # read-only, or the disk is full
        raise DalabError(
            f"Cannot write to {folder}: {error}. Set DALAB_CACHE to a folder with room to write in."
        ) from None


def fingerprint(*values: Any) -> str:
    """A short name that changes whenever any of the values does."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name to write to. The file takes its real name only when complete."""
    temporary = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(content: Any, path: Path) -> None:
    with atomic(path) as temporary:
        temporary.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", "utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text("utf-8"))


def write_csv(table: "pd.DataFrame", path: Path) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gains a leading apostrophe."""
    formula = r"^(?!-?\d+(?:\.\d+)?$)(?=[=+\-@\t\r])"
    text = table.select_dtypes(exclude=["number", "bool"]).astype(object)
    with atomic(path) as temporary:
        table.assign(**text.replace(formula, "'", regex=True)).to_csv(temporary, index=False)
