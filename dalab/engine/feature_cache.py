"""A frozen backbone's features, kept on disk for every run: one SQLite file for each backbone.

Rows are keyed by an image's content, so moving a file costs nothing and editing one is noticed.
SQLite commits whole or not at all, so a kill or a second process cannot corrupt the cache.
"""

import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress

from dalab.data.storage import cache_paths, writing_cache

PATIENCE = 600  # seconds to wait for another process's write


def look_up(key: str, digests: Sequence[str]) -> dict[str, bytes]:
    """The vectors of those images that the caches hold."""
    found: dict[str, bytes] = {}
    for file in (folder.absolute() / f"{key}.sqlite" for folder in cache_paths("features")):
        address = f"{file.as_uri()}?mode=rw"  # makes no file, and still reads a read-only one
        try:
            with closing(sqlite3.connect(address, timeout=PATIENCE, uri=True)) as cache:
                for digest in digests:
                    found.update(cache.execute("SELECT * FROM features WHERE digest = ?", [digest]))
        except sqlite3.OperationalError:  # not made yet
            continue
        except sqlite3.DatabaseError:  # damaged, and all that it held can be computed again
            with suppress(OSError):
                file.unlink()
    return found


def store(key: str, vectors: dict[str, bytes]) -> None:
    with (
        writing_cache("features") as folder,
        closing(sqlite3.connect(folder / f"{key}.sqlite", timeout=PATIENCE)) as cache,
        cache,
    ):
        cache.execute("CREATE TABLE IF NOT EXISTS features (digest TEXT PRIMARY KEY, vector BLOB)")
        cache.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", vectors.items())
