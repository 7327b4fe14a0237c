"""Who may write into a run folder, and when it counts as complete.

Each file is written atomically and `config.json` comes last, so its presence means "complete".
Until then a marker says which run the folder is reserved for.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from dalab.data.storage import PARTIAL, read_json, write_json
from dalab.errors import DalabError, Diverged, listing

CONFIG = "config.json"
UNFINISHED = "unfinished.json"
CHECKPOINT = "checkpoint.safetensors"
LOCK = ".lock"


def different_run(folder: Path) -> DalabError:
    return DalabError(
        f"{folder} holds a different run (other data, options or code), and nothing was "
        "overwritten. Choose another folder, or remove that one."
    )


def holds(folder: Path, run_id: str) -> bool:
    """Whether the folder holds this run, complete. Refuses one that holds anything else."""
    if folder.exists() and not folder.is_dir():
        raise DalabError(f"{folder} is a file. A run needs a new or empty folder.")
    # Listed first: another process may be finishing, and its marker comes before any other file.
    visible = sorted(entry.name for entry in folder.glob("[!.]*"))
    for name in (UNFINISHED, CONFIG):
        try:
            ours = read_json(folder / name)["id"] == run_id
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            continue  # no such file, or some other program's
        if not ours:
            raise different_run(folder)
        return (folder / CONFIG).exists()
    if visible:
        raise DalabError(
            f"{folder} already holds {listing(visible, most=5)}, and nothing was overwritten. "
            "Choose a new or empty folder."
        )
    return False


@contextmanager
def reserved(folder: Path, run_id: str) -> Iterator[bool]:
    """Keep other processes out of the folder. Yields whether this run is complete in it already."""
    if holds(folder, run_id) and not (folder / UNFINISHED).exists():
        yield True
        return
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / LOCK):
        complete = holds(folder, run_id)  # the process that we waited for may have done the work
        if not complete:
            write_json({"id": run_id}, folder / UNFINISHED)
        try:
            yield complete
        except Diverged:
            # There is nothing worth resuming, so free the folder for a corrected command.
            (folder / CHECKPOINT).unlink(missing_ok=True)
            raise
        finally:
            if (folder / CONFIG).exists():
                for leftover in [folder / CHECKPOINT, *folder.glob(f".*{PARTIAL}")]:
                    leftover.unlink(missing_ok=True)
            if (folder / CONFIG).exists() or len(list(folder.glob("[!.]*"))) == 1:
                (folder / UNFINISHED).unlink(missing_ok=True)
