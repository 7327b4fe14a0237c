"""Execute notebooks in place, and keep only the outputs that are worth committing.

Usage: python scripts/refresh_notebooks.py [NOTEBOOK ...]
"""

import base64
import io
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import nbformat
from PIL import Image

from dalab import DalabError
from dalab.course import notebooks

METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python", "pygments_lexer": "ipython3"},
}


def smaller(png: str) -> str:
    """A plot needs few colours, and with 256 it takes a third of the space."""
    image, packed = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB"), io.BytesIO()
    image.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1).save(packed, "PNG", optimize=True)
    return base64.b64encode(packed.getvalue()).decode()


def tidy(notebook: nbformat.NotebookNode) -> None:
    notebook.metadata = nbformat.from_dict(METADATA)
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.get("tags") else {}
        if "outputs" in cell:  # a finished progress bar leaves an empty output
            cell.outputs = [output for output in cell.outputs if output.get("data") != {}]
        for data in (output.get("data", {}) for output in cell.get("outputs", [])):
            data.pop("application/vnd.jupyter.widget-view+json", None)  # its static twin stays
            if "image/png" in data:
                data["image/png"] = smaller(data["image/png"])


def refresh(path: Path) -> None:
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        notebooks.execute(path, {}, Path(path.name))
        notebook = nbformat.read(path.name, as_version=4)
    tidy(notebook)
    nbformat.write(notebook, path)
    print(f"{path.name}: {time.monotonic() - began:.0f} s, {path.stat().st_size // 1000} kB")


if __name__ == "__main__":
    try:
        for notebook_path in [notebooks.find(name) for name in sys.argv[1:]] or notebooks.course():
            refresh(notebook_path.resolve())
    except DalabError as error:
        sys.exit(str(error))
