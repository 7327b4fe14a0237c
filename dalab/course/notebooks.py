"""The notebooks as files: find them, copy them, strip their solutions, execute them."""

import logging
import os
import re
import sys
import tempfile
import time
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from dalab.course import parameters
from dalab.data.benchmarks import BENCHMARKS, is_at_hand
from dalab.data.storage import read_json, write_json
from dalab.errors import DalabError, listing, unknown

SOLUTION = re.compile(r"^( *)### BEGIN SOLUTION\n.*?### END SOLUTION", re.MULTILINE | re.DOTALL)
STUB = r"\1# YOUR CODE HERE\n\1raise NotImplementedError"
KERNEL = "dalab-run"


def _home() -> Path:
    """The notebooks are inside an installed package, or beside it in a clone."""
    package = Path(__file__).parent.parent
    return (package if (package / "notebooks").is_dir() else package.parent) / "notebooks"


def course() -> list[Path]:
    """The course in order."""
    return sorted(_home().glob("*.ipynb"))


def everything() -> list[Path]:
    """The course, and then the assignments' starter notebooks."""
    return course() + sorted(_home().glob("assignments/*.ipynb"))


def find(name: str) -> Path:
    """A notebook from its path, its name or its number."""
    if Path(name).suffix == ".ipynb" and Path(name).is_file():
        return Path(name)
    for path in everything():
        if name in (path.stem, path.name) or name.zfill(2) == path.stem.split("_")[0]:
            return path
    raise unknown("notebook", name, [path.stem for path in everything()])


def declared(path: Path) -> dict[str, parameters.Parameter]:
    """A notebook's parameters and their defaults."""
    try:
        cells = [
            c for c in read_json(path)["cells"] if "parameters" in c["metadata"].get("tags", [])
        ]
        return parameters.declared_in("".join(cells[0]["source"])) if cells else {}
    except (ValueError, KeyError, SyntaxError) as error:
        raise DalabError(
            f"{path} is not a notebook whose parameters are plain values: {error}"
        ) from None


def benchmarks_read(path: Path, replaced: Container[str] = ()) -> list[tuple[str, str]]:
    """The benchmarks' domains, such as ("office31", "amazon"), in the default source and target."""
    sides = [
        str(parameter.default)
        for name, parameter in declared(path).items()
        if name in ("source", "target") and name not in replaced
    ]
    domains = re.findall(r"(\w+)/(\w+)", ",".join(sides))
    return [(name, domain) for name, domain in domains if name in BENCHMARKS]


def reason_to_skip(path: Path, replaced: Container[str] = ()) -> str | None:
    """Why a notebook is left out unless it is asked for by name: it would download a dataset."""
    missing = ["/".join(each) for each in benchmarks_read(path, replaced) if not is_at_hand(*each)]
    name = path.stem[:2] if path.stem[:2].isdigit() else path.stem
    cure = f"`dalab run {name}` fetches the data and runs it."
    return f"Left out {path.name}: no copy of {listing(missing)}. {cure}" if missing else None


def student_edition(notebook: dict[str, Any]) -> dict[str, Any]:
    """Stubs in place of the solutions, and no outputs, which could give answers away."""
    cells = [
        cell
        | {
            "source": SOLUTION.sub(STUB, "".join(cell["source"])),
            "outputs": [],
            "execution_count": None,
        }
        if cell["cell_type"] == "code"
        else cell
        for cell in notebook["cells"]
    ]
    return notebook | {"cells": cells}


def copy_course(folder: Path, student: bool = False) -> list[Path]:
    """Copy the notebooks into a folder. A notebook that is there already is never replaced."""
    copies = {folder / path.relative_to(_home()): read_json(path) for path in everything()}
    if student:
        copies = {path: student_edition(notebook) for path, notebook in copies.items()}
    if taken := [path.name for path in copies if path.exists()]:
        raise DalabError(
            f"{folder} already holds {listing(taken, most=3)}. Nothing was overwritten."
        )
    for path, notebook in copies.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(notebook, path)
    return list(copies)


@contextmanager
def _own_kernel() -> Iterator[None]:
    """A kernel for this very Python. The user's "python3" kernel may be one without dalab."""
    from ipykernel.kernelspec import write_kernel_spec

    with tempfile.TemporaryDirectory() as folder:
        write_kernel_spec(Path(folder, "kernels", KERNEL), extra_arguments=["--log-level=CRITICAL"])
        paths = os.pathsep.join(filter(None, [folder, os.environ.get("JUPYTER_PATH")]))
        with mock.patch.dict(os.environ, JUPYTER_PATH=paths):
            yield


def execute(path: Path, values: Mapping[str, Any], executed: Path) -> None:
    """Execute one notebook through papermill, in the current folder."""
    import papermill

    logging.getLogger("papermill").setLevel(logging.ERROR)
    bar = sys.stderr.isatty() and {"desc": path.stem, "leave": False}
    try:
        with _own_kernel():
            papermill.execute_notebook(
                path,
                executed,
                dict(values),
                kernel_name=KERNEL,
                progress_bar=bar,
                request_save_on_cell_execute=False,
            )
    except papermill.PapermillExecutionError as error:
        first_line = error.source.partition("\n")[0]
        raise DalabError(
            f"{path.name} failed in cell In [{error.exec_count}], which begins `{first_line}`:\n"
            f"{error.ename}: {error.evalue}\nThe notebook as far as it ran is {executed}."
        ) from None
    except RuntimeError as error:  # nbclient's word for a kernel that died, or never started
        raise DalabError(
            f"{path.name} stopped: {error}. {executed} shows how far it ran."
        ) from None
    finally:
        if executed.exists():  # our kernel is gone, so point the copy at the original's again
            notebook = read_json(executed)
            notebook["metadata"]["kernelspec"] = read_json(path)["metadata"].get("kernelspec", {})
            write_json(notebook, executed)


def run_notebooks(names: Sequence[str], given: Mapping[str, Any], out: Path) -> None:
    """Execute notebooks (all, if none is named). Each gets the parameters that it declares."""
    paths = {path: declared(path) for path in ([find(name) for name in names] or course())}
    known = list(dict.fromkeys(name for defaults in paths.values() for name in defaults))
    for name in given:
        if name not in known:
            raise unknown("parameter", name, known)
    values = {path: parameters.checked(given, defaults) for path, defaults in paths.items()}
    left_out = {path: why for path in paths if not names and (why := reason_to_skip(path, given))}
    paths = {path: defaults for path, defaults in paths.items() if path not in left_out}
    for executed in (out / path.name for path in paths):
        # Only an earlier output may be replaced: anything else could be somebody's work.
        is_input = any(executed.resolve() == path.resolve() for path in paths)
        if is_input or (executed.exists() and "papermill" not in read_json(executed)["metadata"]):
            raise DalabError(f"{executed} would be overwritten. Choose another folder with --out.")
    out.mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(paths, start=1):
        began = time.monotonic()
        print(f"[{number}/{len(paths)}] {path.name}", flush=True)
        execute(path, values[path], out / path.name)
        print(f"    done in {time.monotonic() - began:.0f} s", flush=True)
    print(*left_out.values(), f"The executed notebooks are in {out}", sep="\n")
