"""What the docs show works: snippets run, commands parse, tables are current, the site builds."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from dalab import Options
from dalab.cli import parse
from dalab.course import notebooks
from dalab.recipes import check_request
from dalab.runs.grid import read_grid

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    fenced = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [block for page in PAGES for block in fenced.findall(page.read_text("utf-8"))]


def commands():
    """From the docs, and from the notebooks' prose."""
    lines = [line for block in blocks("sh") for line in block.splitlines()]
    for path in notebooks.course():
        cells = nbformat.read(path, as_version=4).cells
        prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
        lines += re.findall(r"^(?:dalab|papermill) [a-z].*", prose, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.slow
@pytest.mark.parametrize("code", blocks("python"), ids=lambda code: code.splitlines()[-1][:40])
def test_python_snippets_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {})


@pytest.mark.parametrize(
    "words",
    [w for w in commands() if w[0] in ("dalab", "torchrun", "papermill", "make")],
    ids=" ".join,
)
def test_commands_match_the_real_options(words):
    if words[0] == "make":
        assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
        return
    if words[0] == "papermill":
        words = ["dalab", "run", Path(words[1]).name, *words[3:]]
    arguments = parse(words[words.index("dalab") + 1 :])
    check_request(
        {name: value for name, value in arguments.items() if name in Options.model_fields}
    )
    declared = {
        name
        for each in arguments.get("notebooks", [])
        for name in notebooks.declared(notebooks.find(each))
    }
    assert {name for name, _ in arguments.get("parameters", [])} <= declared


def test_the_example_grid(tmp_path):
    (tmp_path / "grid.yaml").write_text(blocks("yaml")[0])
    jobs, slurm = read_grid(tmp_path / "grid.yaml")
    assert len(jobs) == 3 * 3 * (1 + 2 + 2) and slurm["gpus_per_node"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("script", [["fill_tables.py", "--check"], ["build_site.py"]], ids=" ".join)
def test_the_tables_are_current_and_the_site_builds_without_warnings(script):
    done = subprocess.run(
        [sys.executable, ROOT / "scripts" / script[0], *script[1:]], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
