"""The notebooks as committed: their form, their exercises, and the student edition."""

import json
import re
import runpy
from pathlib import Path

import pytest

from dalab import lesson
from dalab.course import notebooks

NOTEBOOKS = notebooks.course()
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
LESSONS = [path for path in NOTEBOOKS if re.match("0[1-9]|1[014]", path.name)]
each_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)


def read(path):
    return json.loads(path.read_text("utf-8"))


def tagged(notebook, tag):
    return ["".join(c["source"]) for c in notebook["cells"] if tag in c["metadata"].get("tags", [])]


@each_notebook
def test_it_is_committed_executed_and_clean(path):
    text, cells = path.read_text("utf-8"), read(path)["cells"]
    code = [cell for cell in cells if cell["cell_type"] == "code"]
    outputs = [output for cell in code for output in cell["outputs"]]
    assert len(text.encode()) < 1_000_000
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [o for o in outputs if o["output_type"] == "error" or o.get("name") == "stderr"]
    assert not re.search(r"""["' (]/(home|Users|root|tmp|work)/|it/s]""", text)


@each_notebook
def test_papermill_sees_every_parameter_and_they_are_checked(path):
    import papermill

    assert list(papermill.inspect_notebook(path)) == list(notebooks.declared(path)) != []
    assert "lesson.setup(globals())" in tagged(read(path), "imports")[0]


@each_lesson
def test_each_self_check_passes_the_solution_and_fails_a_wrong_answer(path, capsys):
    notebook = read(path)
    wrong = runpy.run_path(Path(__file__).parent / "wrong_answers" / f"lesson_{path.name[:2]}.py")
    exercises, checks = tagged(notebook, "exercise"), tagged(notebook, "self-check")
    stubs = tagged(notebooks.student_edition(notebook), "exercise")
    assert 2 <= len(exercises) <= 3
    namespace = {}
    exec(tagged(notebook, "imports")[0].replace("lesson.setup(globals())", ""), namespace)
    for exercise, stub, check in zip(exercises, stubs, checks, strict=True):
        name = re.search(r"self_check\((\w+)\)", check)[1]
        exec(stub + "\n" + check, namespace)
        assert "not solved yet" in capsys.readouterr().out
        exec(exercise + "\n" + check, namespace)
        assert f"{name} is correct" in capsys.readouterr().out
        with pytest.raises(lesson.WrongAnswer, match=r"\w+ \w+ \w+"):  # and says why
            exec(check, namespace | {name: wrong[name]})


@each_lesson
def test_the_student_edition_runs_unsolved(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notebooks.copy_course(Path("student"), student=True)
    assert "SOLUTION" not in Path("student", path.name).read_text("utf-8")
    notebooks.execute(Path("student", path.name), {}, Path("executed.ipynb"))
    cells = read(Path("executed.ipynb"))["cells"]
    said = [
        json.dumps(c["outputs"]) for c in cells if "self-check" in c["metadata"].get("tags", [])
    ]
    assert said and all("not solved yet" in text for text in said)
