"""What a self-check says, and the marks that the real nbgrader gives."""

import csv
import subprocess
import sys
from functools import partial

import nbformat
import numpy as np
import pytest
import torch

from dalab import lesson
from dalab.course import notebooks


def crashes(x):
    return x @ torch.ones(5, 5)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda x: None, r"Expected a tensor of shape \(2, 3\), but got None."),
        (lambda x: x.tolist(), "but got a list"),
        (lambda x: 2 * x[0], r"but got a tensor of shape \(3,\)"),
        (lambda x: x / 2, "That halves it."),
        (lambda x: x.sum(), "Do not add up."),
        (lambda x: x, "Double it."),
        (lambda: 0, "Check the arguments"),
        (crashes, r"crashes raised RuntimeError in line \d+: .*mat1"),
        (partial(crashes), r"crashes raised RuntimeError in line \d+: .*mat1"),
        (partial(torch.div, other=2), "That halves it."),
        (torch.nn.Identity(), "Double it."),
    ],
)
def test_a_wrong_answer_is_explained_in_one_line(answer, message):
    x = torch.ones(2, 3)
    mistakes = {"That halves it.": x / 2, "Do not add up.": 6}
    with pytest.raises(lesson.WrongAnswer, match=message) as caught:
        lesson.self_check(answer)(lambda f: lesson.expect(f(x), 2 * x, "Double it.", mistakes))
    (line,) = caught.value._render_traceback_()
    assert "\n" not in line


@pytest.mark.parametrize(
    ("right", "same", "different"),
    [
        (0.5, torch.tensor(0.5, requires_grad=True), 0.51),
        ((1, 2), (torch.tensor(1), np.int64(2)), (2, 1)),
        (torch.tensor([True, False]), np.array([True, False]), torch.tensor([True, True])),
        (["a", "b"], ["a", "b"], ["a"]),
        ({1, 2}, {2, 1}, {1}),
    ],
)
def test_expect_compares_values_and_not_their_types(right, same, different):
    lesson.expect(same, right, "A hint.")
    with pytest.raises(lesson.WrongAnswer, match="A hint"):
        lesson.expect(different, right, "A hint.")


@pytest.mark.parametrize("name", ["sample", pytest.param("03", marks=pytest.mark.slow)])
def test_nbgrader_marks_right_wrong_and_unsolved_submissions(name, request, tmp_path):
    path = request.getfixturevalue("sample_lesson") if name == "sample" else notebooks.find(name)
    master = nbformat.read(path, as_version=4)

    def save(notebook, folder):
        (tmp_path / folder).mkdir(parents=True)
        nbformat.write(notebook, tmp_path / folder / path.name)

    def nbgrader(*words):
        done = subprocess.run(
            [sys.executable, "-m", "nbgrader", *words], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr

    (tmp_path / "nbgrader_config.py").write_text("c.Execute.timeout = 600\n")
    save(master, "source/week")
    nbgrader("generate_assignment", "week")
    released = tmp_path / "release/week" / path.name
    assert "SOLUTION" not in released.read_text("utf-8")

    exercises = [n for n, cell in enumerate(master.cells) if "BEGIN SOLUTION" in cell.source]
    solutions = {n: master.cells[n].source for n in exercises}
    first_wrong = {exercises[0]: notebooks.SOLUTION.sub(r"\1return 0", solutions[exercises[0]])}
    for student, answers in {"right": solutions, "wrong": solutions | first_wrong}.items():
        submission = nbformat.read(released, as_version=4)
        for n, answer in answers.items():
            submission.cells[n].source = answer
        save(submission, f"submitted/{student}/week")
    # This student works in the edition from `dalab init --student`, which must be markable too.
    save(nbformat.from_dict(notebooks.student_edition(master)), "submitted/unsolved/week")
    nbgrader("autograde", "week")
    nbgrader("export")

    rows = csv.DictReader((tmp_path / "grades.csv").read_text().splitlines())
    marks = {row["student_id"]: float(row["score"]) for row in rows}
    graded = [cell.metadata.get("nbgrader", {}) for cell in master.cells]
    points = [each["points"] for each in graded if each.get("grade")]
    assert marks["right"] == sum(points) > 0
    assert marks["wrong"] <= sum(points[1:])  # later answers may build on the first
    assert marks["wrong"] > marks["unsolved"] == 0
