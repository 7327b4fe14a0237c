"""Running notebooks with parameters, and shipping them."""

import subprocess
import sys
import zipfile
from pathlib import Path

import nbformat
import pandas as pd
import papermill
import pytest
from refresh_notebooks import refresh

import dalab
from dalab.cli import main
from dalab.course import notebooks

ROOT = Path(__file__).parent.parent
SETUP = "from dalab.course.parameters import check_namespace; check_namespace(globals())"


def notebook(path, parameters, *cells):
    new = nbformat.v4.new_code_cell
    made = nbformat.v4.new_notebook(
        cells=[new(parameters, metadata={"tags": ["parameters"]}), new(SETUP), *map(new, cells)]
    )
    made.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(made, path)
    return str(path)


def last_output(path):
    return nbformat.read(path, as_version=4).cells[-1].outputs[0].data["text/plain"]


@pytest.mark.slow
def test_plain_papermill_gets_checked_parameters(tmp_path):
    path = notebook(tmp_path / "a.ipynb", "finetune = True\nsteps = 1", "finetune")
    papermill.execute_notebook(path, tmp_path / "out.ipynb", {"finetune": "false"})
    assert last_output(tmp_path / "out.ipynb") == "False"
    with pytest.raises(papermill.PapermillExecutionError, match="Did you mean 'steps'"):
        papermill.execute_notebook(path, tmp_path / "out.ipynb", {"stpes": 3})


@pytest.mark.slow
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


@pytest.mark.parametrize(
    ("cells", "steps"),
    [
        (["steps = 1", "# Parameters\nsteps = '2'", SETUP], 2),
        (["steps = 1", "# Parameters\nsteps = '2'", SETUP] * 2, 2),
        (["steps = 1", "# Parameters\nsteps = '2'", SETUP, "steps = 3", SETUP], 3),
        (["steps = 1", "# Parameters\nsteps = '2'", SETUP, "# Parameters\nsteps = 3", SETUP], 3),
        (["# Parameters\nsteps = 1", SETUP], 1),
        (["# Parameters\nsteps = 1", "# Parameters\nsteps = 2.5\nadded = 1", SETUP], 2.5),
        (["steps = 1", SETUP, "x = 0", "# Parameters\nsteps = len('ab')", SETUP], 2),
        (["x = len('a')", "# Parameters\nsteps = 2", SETUP], 2),
    ],
)
def test_the_last_value_given_to_a_parameter_stands(cells, steps):
    namespace = {"In": [""]}
    for cell in cells:
        namespace["In"].append(cell)
        exec(cell, namespace)
    assert namespace["steps"] == steps


@pytest.mark.parametrize("value", ["[0,1]", "two", "1.5", "0"])
def test_an_annotation_is_checked_before_anything_runs(value, tmp_path):
    path = notebook(tmp_path / "a.ipynb", "n_seeds: int = None  # a comment")
    assert list(papermill.inspect_notebook(path)) == ["n_seeds"]
    with pytest.raises(SystemExit, match="n_seeds cannot be"):
        main(["run", path, "-p", "n_seeds", value, "--out", str(tmp_path / "out")])
    assert not (tmp_path / "out").exists()


@pytest.fixture
def small_course(tmp_path, monkeypatch):
    """Two lessons, of which the second needs a download, and an assignment."""
    home = tmp_path / "notebooks"
    (home / "assignments").mkdir(parents=True)
    notebook(
        home / "01_a.ipynb", "n_seeds: int = None", "import os; n_seeds, os.getenv('DALAB_DEVICE')"
    )
    notebook(home / "12_b.ipynb", "source = 'office31/amazon'\ntarget = 'office31/webcam'")
    notebook(home / "assignments/first.ipynb", "seed = 0")
    monkeypatch.setattr(notebooks, "_home", lambda: home)
    monkeypatch.setenv("DALAB_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("DALAB_DEVICE", "auto")  # so that what --device sets is undone
    monkeypatch.chdir(tmp_path)
    return home


def test_the_whole_course_leaves_out_downloads_and_assignments(small_course, capsys):
    main(["run", "--device", "cpu", "-p", "n_seeds", "2"])
    assert [path.name for path in Path("dalab-out").iterdir()] == ["01_a.ipynb"]
    assert last_output("dalab-out/01_a.ipynb") == "(2, 'cpu')"
    assert "`dalab run 12` fetches" in capsys.readouterr().out
    assert not Path("data").exists()
    main(["run", "12"])
    assert Path("dalab-out/12_b.ipynb").exists()
    with pytest.raises(SystemExit, match="Unknown device"):
        main(["run", "--device", "gpu"])


def test_a_lesson_runs_once_all_its_data_is_at_hand(small_course):
    path = small_course / "12_b.ipynb"
    Path("data/Office-31/amazon").mkdir(parents=True)
    assert "no copy of office31/webcam." in notebooks.reason_to_skip(path)
    assert notebooks.reason_to_skip(path, replaced=["target"]) is None
    Path("data/Office-31/webcam").mkdir()
    assert notebooks.reason_to_skip(path) is None


def test_only_a_lesson_that_needs_data_is_refreshed_with_it(small_course):
    shows_data = "import os; os.path.exists(os.environ['DALAB_DATA'])"
    Path("data").mkdir()
    for source, found in [("'office31/amazon'", "True"), ("None", "False")]:
        path = notebook(small_course / "c.ipynb", f"source = {source}", shows_data)
        refresh(Path(path))
        assert last_output(path) == found


@pytest.mark.slow
def test_init_copies_the_assignments(small_course):
    main(["init", "handout", "--student"])
    assert Path("handout/assignments/first.ipynb").is_file()


@pytest.mark.slow
def test_the_experiment_notebook_declares_every_option():
    assert set(dalab.Options.model_fields) <= set(notebooks.declared(notebooks.find("experiment")))


@pytest.mark.slow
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


@pytest.mark.slow
def test_init_never_replaces_a_notebook(tmp_path):
    main(["init", str(tmp_path)])
    (tmp_path / "experiment.ipynb").write_text("my work")
    with pytest.raises(SystemExit, match="Nothing was overwritten"):
        main(["init", str(tmp_path), "--student"])
    assert (tmp_path / "experiment.ipynb").read_text() == "my work"


@pytest.mark.slow
def test_the_wheel_ships_the_notebooks_and_the_recorded_results(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    names = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    assert {
        f"dalab/{path.relative_to(ROOT).as_posix()}" for path in notebooks.everything()
    } <= names
    assert "dalab/course/recorded/office31.csv" in names
