"""The notebooks as committed: their form, their exercises, and the student edition.

Each test also runs on a small sample lesson.
"""

import ast
import copy
import json
import re
import runpy
from pathlib import Path

import nbformat
import papermill
import pytest
import torch
from helpers import SAMPLE_LESSON
from refresh_notebooks import add_nbgrader_metadata

from dalab import lesson
from dalab.course import notebooks
from dalab.data.storage import write_json

WITHOUT_EXERCISES = ("00", "12", "13")  # these may have some, but need not


def read(path):
    return nbformat.read(path, as_version=4)


def tagged(notebook, tag):
    return [cell for cell in notebook["cells"] if tag in cell["metadata"].get("tags", [])]


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem, indirect=True)


def is_lesson(path):
    number = path.name[:2]
    return number.isdigit() and (number not in WITHOUT_EXERCISES or tagged(read(path), "exercise"))


each_notebook = each([SAMPLE_LESSON, *notebooks.everything()])
each_lesson = each([SAMPLE_LESSON, *filter(is_lesson, notebooks.course())])


@pytest.fixture
def path(request):
    is_sample = request.param == SAMPLE_LESSON
    return request.getfixturevalue("sample_lesson") if is_sample else request.param


@each_notebook
def test_it_is_committed_executed_and_clean(path):
    text, notebook = path.read_text("utf-8"), read(path)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    outputs = [output for cell in code for output in cell.outputs]
    assert len(text.encode()) < 1_000_000
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert "image/png" in text or path.parent.name == "assignments"
    assert not [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"]
    assert not re.search(r"""["' (]/(home|Users|root|tmp|work)/|it/s]""", text)
    assert not any(cell.outputs for cell in tagged(notebook, "photographs"))


@each_notebook
def test_every_figure_has_alt_text_and_is_sharp(path):
    for cell in read(path).cells:
        assert "![](" not in cell.source
        for output in cell.get("outputs", []):
            data = output.get("data", {})
            if "image/png" in data:
                details = output.metadata.get("image/png", {})
                assert len(details.get("alt", "").split()) >= 3, f"{cell.id} needs alt text"
                assert "width" in details, f"{cell.id} was not drawn for a dense screen"
            for image in re.findall(r"<img [^>]*", data.get("text/html", "")):
                assert re.search(r' alt="[^"]', image), f"{cell.id} needs alt text"


@each_notebook
def test_papermill_sees_every_parameter_and_they_are_checked(path):
    assert list(papermill.inspect_notebook(path)) == list(notebooks.declared(path)) != []
    first, second = [cell for cell in read(path).cells if cell.cell_type == "code"][:2]
    assert "parameters" in first.metadata.tags and "imports" in second.metadata.tags
    assert "lesson.setup(globals())" in second.source


@each_lesson
def test_its_exercises_carry_points_into_the_student_edition(path):
    notebook, derived = read(path), read(path)
    add_nbgrader_metadata(derived)
    assert notebook == derived, "Run scripts/refresh_notebooks.py."
    student = notebooks.student_edition(notebook)
    exercises, checks = tagged(student, "exercise"), tagged(student, "self-check")
    assert 2 <= len(exercises) == len(checks) <= 4
    assert all(cell["metadata"]["nbgrader"]["solution"] for cell in exercises)
    assert all(cell["metadata"]["nbgrader"].get("points") for cell in checks), "Tag with points-N."


def solved_exercises(path):
    """For each exercise: its name, its self-check, and a namespace that holds its solution."""
    notebook, namespace = read(path), {}
    exec(tagged(notebook, "imports")[0].source.replace("lesson.setup(globals())", ""), namespace)
    pairs = zip(tagged(notebook, "exercise"), tagged(notebook, "self-check"), strict=True)
    for exercise, check in pairs:
        exec(exercise.source, namespace)
        yield re.search(r"self_check\((\w+)\)", check.source)[1], check.source, namespace


def rejection(answer, name, check, namespace):
    """What a self-check says of an answer, which it must reject."""
    with pytest.raises(lesson.WrongAnswer) as caught:
        exec(check, namespace | {name: answer})
    return str(caught.value)


def hints(node):
    """A pattern for each text of four words or more in some code. An f-string's gaps match all."""
    if isinstance(node, ast.JoinedStr | ast.Constant):
        parts = node.values if isinstance(node, ast.JoinedStr) else [node]
        texts = [str(part.value) if isinstance(part, ast.Constant) else None for part in parts]
        if len(re.findall(r"[A-Za-z][`,.:]* ", "".join(text or "x" for text in texts))) >= 3:
            yield "".join(".*" if text is None else re.escape(text) for text in texts)
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):  # a docstring
        for child in ast.iter_child_nodes(node):
            yield from hints(child)


@each_lesson
def test_each_self_check_passes_the_solution(path, capsys):
    for name, check, namespace in solved_exercises(path):
        exec(check, namespace)
        printed = capsys.readouterr()
        assert f"{name} is correct" in printed.out
        assert not printed.err  # nbgrader would give no points


@each_lesson
def test_each_self_check_rejects_constants(path):
    for name, check, namespace in solved_exercises(path):

        def zeros_of_the_right_shape(*arguments, solution=namespace[name], **keywords):
            return torch.zeros_like(solution(*copy.deepcopy(arguments), **keywords))

        constants = [lambda *_, value=value, **__: value for value in (0, None, torch.zeros(3))]
        for answer in [*constants, zeros_of_the_right_shape]:
            assert len(rejection(answer, name, check, namespace).split()) >= 3, name


@each_lesson
def test_the_wrong_answers_trigger_every_hint(path):
    file = Path(__file__).parent / "wrong_answers" / f"lesson_{path.name[:2]}.py"
    wrong = runpy.run_path(file)["WRONG"]
    for name, check, namespace in solved_exercises(path):
        said = [rejection(answer, name, check, namespace) for answer in wrong[name]]
        patterns = list(hints(ast.parse(check)))
        unused = [hint for hint in patterns if not any(re.search(hint, text) for text in said)]
        assert said and patterns, name
        assert not unused, f"No wrong answer to {name} gets these hints"
        unexplained = [text for text in said if not any(re.search(hint, text) for hint in patterns)]
        assert not unexplained, f"These wrong answers to {name} get none of its hints"


@pytest.mark.slow
@each_notebook
def test_the_student_edition_runs_unsolved(path, tmp_path, monkeypatch):
    if reason := notebooks.reason_to_skip(path):
        pytest.skip(reason)
    monkeypatch.chdir(tmp_path)
    write_json(notebooks.student_edition(read(path)), Path("student.ipynb"))
    assert "SOLUTION" not in Path("student.ipynb").read_text("utf-8")
    fewer_images = {"source": "office31/dslr"} if notebooks.benchmarks_read(path) else {}
    notebooks.execute(Path("student.ipynb"), fewer_images, Path("executed.ipynb"))
    for cell in tagged(read("executed.ipynb"), "self-check"):
        assert "not solved yet" in json.dumps(cell.outputs)
