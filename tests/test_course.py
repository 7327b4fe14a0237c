"""Running notebooks with parameters, and shipping them."""

import subprocess
import sys
import zipfile
from pathlib import Path

import nbformat
import pandas as pd
import papermill
import pytest

import dalab
from dalab.cli import main
from dalab.course import notebooks

ROOT = Path(__file__).parent.parent


def notebook(path, parameters, *cells):
    new = nbformat.v4.new_code_cell
    setup = "from dalab.course.parameters import check_namespace; check_namespace(globals())"
    made = nbformat.v4.new_notebook(
        cells=[new(parameters, metadata={"tags": ["parameters"]}), new(setup), *map(new, cells)]
    )
    made.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(made, path)
    return str(path)


def last_output(path):
    return nbformat.read(path, as_version=4).cells[-1].outputs[0].data["text/plain"]


def test_plain_papermill_gets_checked_parameters(tmp_path):
    path = notebook(tmp_path / "a.ipynb", "finetune = True\nsteps = 1", "finetune")
    papermill.execute_notebook(path, tmp_path / "out.ipynb", {"finetune": "false"})
    assert last_output(tmp_path / "out.ipynb") == "False"
    with pytest.raises(papermill.PapermillExecutionError, match="Did you mean 'steps'"):
        papermill.execute_notebook(path, tmp_path / "out.ipynb", {"stpes": 3})


def test_each_notebook_gets_the_parameters_that_it_declares(tmp_path):
    first = notebook(tmp_path / "a.ipynb", "seed = 0", "seed")
    second = notebook(tmp_path / "b.ipynb", "source = 'x'", "source", "1 / 0")
    with pytest.raises(
        SystemExit, match=r"(?s)b.ipynb failed in cell In \[5\].*1 / 0.*ZeroDivision"
    ):
        main(
            [
                "run",
                first,
                second,
                "-p",
                "seed",
                "7",
                "-p",
                "source",
                "2024_01",
                "--out",
                str(tmp_path / "out"),
            ]
        )
    assert last_output(tmp_path / "out/a.ipynb") == "7"
    assert "'2024_01'" in (tmp_path / "out/b.ipynb").read_text()
    with pytest.raises(SystemExit, match="would be overwritten"):
        main(["run", first, "--out", str(tmp_path)])


def test_the_experiment_notebook_declares_every_option():
    assert set(dalab.Options.model_fields) <= set(notebooks.declared(notebooks.find("experiment")))


@pytest.mark.parametrize("name", ["experiment", "13"])
def test_notebooks_on_a_labelled_and_a_flat_folder(name, folders, tmp_path):
    values = {
        "source": folders[0],
        "target": folders[1] / "ant",
        "method": "mcc+uan",
        "out": tmp_path / "run",
    }
    values |= {"steps": 20, "n_seeds": 1} if name == "experiment" else {}
    main(
        [
            "run",
            name,
            "--out",
            str(tmp_path),
            *(word for item in values.items() for word in ("-p", *map(str, item))),
        ]
    )
    assert len(pd.read_csv(tmp_path / "run/predictions.csv")) == 4


def test_init_never_replaces_a_notebook(tmp_path):
    main(["init", str(tmp_path)])
    (tmp_path / "experiment.ipynb").write_text("my work")
    with pytest.raises(SystemExit, match="Nothing was overwritten"):
        main(["init", str(tmp_path), "--student"])
    assert (tmp_path / "experiment.ipynb").read_text() == "my work"


def test_the_wheel_ships_the_notebooks_and_the_recorded_results(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    names = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    assert {f"dalab/notebooks/{path.name}" for path in notebooks.course()} <= names
    assert "dalab/recorded/office31.csv" in names
