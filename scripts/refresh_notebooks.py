"""Execute notebooks in place, and keep only the outputs that are worth committing.

Usage: python scripts/refresh_notebooks.py [NOTEBOOK ...]

Of a cell's metadata, its author writes `tags` and `alt`: a description of its figure, or a list
with one for each. nbgrader's metadata is derived from the tags.
"""

import base64
import io
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path
from unittest import mock

import nbformat
from nbformat import NotebookNode
from PIL import Image

from dalab import DalabError
from dalab.course import notebooks
from dalab.course.frames import compact

METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python", "pygments_lexer": "ipython3"},
}


def add_nbgrader_metadata(notebook: NotebookNode) -> None:
    """Points on a self-check are marked by nbgrader, and points on an exercise by a teacher."""
    seen: Counter[str] = Counter()
    for cell in notebook.cells:
        tags = cell.metadata.get("tags", [])
        points = [int(tag.removeprefix("points-")) for tag in tags if tag.startswith("points-")]
        for role in {"exercise", "self-check"}.intersection(tags):
            seen[role] += 1
            cell.metadata.nbgrader = {
                "schema_version": 3,
                "grade_id": f"{role}-{seen[role]}",
                "solution": role == "exercise",
                "locked": role == "self-check",
                "grade": bool(points),
            } | ({"points": points[0]} if points else {})


def tidy_figures(cell: NotebookNode) -> None:
    """Shrink each figure, and give it its alt text. Sliders come with both done."""
    figures = [
        output
        for output in cell.outputs
        if "image/png" in output.get("data", {}) and "text/html" not in output.data
    ]
    alt = cell.metadata.get("alt", [])
    descriptions = [alt] if isinstance(alt, str) else alt
    for figure in figures:
        image = Image.open(io.BytesIO(base64.b64decode(figure.data["image/png"])))
        figure.data["image/png"] = compact(image, "PNG")
    if len(descriptions) != len(figures):
        print(f"{cell.id} has {len(figures)} figure(s) and {len(descriptions)} alt text(s).")
    for figure, description in zip(figures, descriptions, strict=False):
        figure.data["text/plain"] = description
        figure.metadata.setdefault("image/png", {})["alt"] = description


def tidy(notebook: NotebookNode) -> None:
    notebook.metadata = nbformat.from_dict(METADATA)
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
        cell.metadata = {
            key: cell.metadata[key] for key in ("tags", "alt") if cell.metadata.get(key)
        }
        if cell.cell_type != "code":
            continue
        if "photographs" in cell.metadata.get("tags", []):  # they are not ours to publish
            cell.outputs = []
        else:  # a finished progress bar leaves an empty output
            cell.outputs = [output for output in cell.outputs if output.get("data") != {}]
            tidy_figures(cell)
    add_nbgrader_metadata(notebook)


def refresh(path: Path) -> None:
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        # A notebook that uses photographs only when they are at hand must find none.
        hide_data = {} if notebooks.benchmarks_read(path) else {"DALAB_DATA": f"{folder}/no-data"}
        with mock.patch.dict(os.environ, hide_data):
            notebooks.execute(path, {}, Path(path.name))
        notebook = nbformat.read(path.name, as_version=4)
    tidy(notebook)
    nbformat.write(notebook, path)
    print(f"{path.name}: {time.monotonic() - began:.0f} s, {path.stat().st_size // 1000} kB")


def main(names: list[str]) -> None:
    if data := os.environ.get("DALAB_DATA"):  # the notebooks run in another folder
        os.environ["DALAB_DATA"] = str(Path(data).expanduser().resolve())
    for path in [notebooks.find(name) for name in names] or notebooks.everything():
        if not names and (reason := notebooks.reason_to_skip(path)):
            print(reason)
        else:
            refresh(path.resolve())


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except DalabError as error:
        sys.exit(str(error))
