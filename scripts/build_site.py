"""Build the executed course, the docs and the API reference into build/site/. Warnings fail."""

import shutil
import sys
from html import escape
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from sphinx.cmd.build import main

from dalab.course.notebooks import SOLUTION, STUB

ROOT = Path(__file__).parent.parent
SECTIONS = {
    "Course": ["notebooks/*"],
    "Assignments": ["notebooks/assignments/*"],
    "Manual": ["docs/*", "CHANGELOG"],
}


def folded(cell: NotebookNode, what: str) -> NotebookNode:
    cell.metadata.tags = ["hide-cell"]
    cell.metadata.mystnb = {"code_prompt_show": f"Show {what}", "code_prompt_hide": f"Hide {what}"}
    return cell


def as_html_picture(output: NotebookNode) -> None:
    """myst-nb would give all of a cell's figures the same alt text, and no box to scroll in."""
    details = output.metadata.get("image/png", {})
    width = f'width="{details["width"]}"' if "width" in details else ""
    source = f"data:image/png;base64,{output.data['image/png']}"
    image = f'<img src="{source}" {width} alt="{escape(details.get("alt", ""))}">'
    output.data = {"text/html": output.data.get("text/html", f'<div class="picture">{image}</div>')}


def cells_for_the_site(cell: NotebookNode) -> list[NotebookNode]:
    """An exercise appears unsolved. Its solution is folded, as is the telltale self-check."""
    if cell.cell_type != "code":
        return [cell]
    for output in cell.outputs:
        if "image/png" in output.get("data", {}):
            as_html_picture(output)
    tags = cell.metadata.get("tags", [])
    if "photographs" in tags:
        return [cell, nbformat.v4.new_markdown_cell("*Run the lesson to see these photographs.*")]
    if "exercise" in tags:
        unsolved = nbformat.v4.new_code_cell(SOLUTION.sub(STUB, cell.source))
        return [unsolved, folded(cell, "the solution")]
    return [folded(cell, "the self-check") if "self-check" in tags else cell]


def build(source: Path, front_page: str, site: Path) -> int:
    """Build a site from a folder, whose notebooks are rewritten. Returns Sphinx's exit status."""
    for path in source.rglob("*.ipynb"):
        notebook = nbformat.read(path, as_version=4)
        notebook.cells = [new for cell in notebook.cells for new in cells_for_the_site(cell)]
        nbformat.write(notebook, path)
    for caption, pages in SECTIONS.items():
        if any(source.glob(pages[0])):
            lines = ["```{toctree}", ":hidden:", ":glob:", f":caption: {caption}", *pages, "```"]
            front_page += "\n" + "\n".join(lines) + "\n"
    (source / "index.md").write_text(front_page, "utf-8")
    return main(["-W", "-q", "-E", "-c", str(ROOT / "docs"), str(source), str(site)])


if __name__ == "__main__":
    # The copy keeps the repository's layout, so that one link works here and on GitHub alike.
    copy = ROOT / "build" / "site-source"
    shutil.rmtree(copy, ignore_errors=True)
    for folder in ("docs", "notebooks"):
        shutil.copytree(
            ROOT / folder, copy / folder, ignore=shutil.ignore_patterns(".*", "dalab-out")
        )
    shutil.copy(ROOT / "CHANGELOG.md", copy)
    sys.exit(build(copy, (ROOT / "README.md").read_text("utf-8"), ROOT / "build" / "site"))
