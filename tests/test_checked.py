"""Labels that a person has checked reach the right target examples, and nothing else does."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import write_domain

import dalab
from dalab.data.checked import labels_for
from dalab.data.storage import write_csv
from dalab.errors import DalabError, DalabWarning


def checked_list(folder, *rows):
    (folder / "checked.csv").write_text("\n".join(["path,label", *rows]))
    return folder / "checked.csv"


def filled(labels):
    return {row: label for row, label in enumerate(labels) if label is not None}


def test_a_label_is_a_source_class_a_rejection_or_a_new_class(folders):
    rows = ["ant/1.png,BEE", "ant/2.png,", "ant/3.png,-1", "bee/0.png,Unknown", "cat/3.png,asp"]
    task = dalab.load_task(*folders, checked=checked_list(folders[1], *rows))
    for each in (task, task.without_target_labels()):
        assert len(each.checked) == 12
        assert filled(each.checked) == {1: "bee", 4: "unknown", 11: "asp"}
        assert each.classes == ["ant", "bee", "cat", "asp"]
    assert task.source_classes == task.shared_classes == ["ant", "bee", "cat"]
    assert task.setting == "closed"
    for shown in (repr(task), task._repr_html_()):
        assert "Checked: 3 " in shown and "New classes (1): asp" in shown


def test_the_targets_own_labels_have_no_say():
    x = np.eye(4)
    task = dalab.Task.from_arrays(x, list("abab"), x, ["a", "NEW", "NEW", "z"], checked={0: "new"})
    assert task.classes == ["a", "b", "new"] and task.checked == ["new", None, None, None]
    assert task.target.labels == ["a", "new", "new", "z"]
    assert task.labels[4:].tolist() == [0, 2, 2, -1] and task.groups[5] == "target-private"


def test_a_source_class_called_unknown_keeps_its_name():
    checked = {0: "unknown", 1: "Unknown (Rejected)"}
    task = dalab.Task.from_arrays(np.eye(2), ["Unknown", "a"], np.eye(2), checked=checked)
    assert task.checked == ["Unknown", "unknown (rejected)"] and task.unknown == task.checked[1]
    assert task.classes == ["a", "Unknown"]


@pytest.mark.parametrize(("typo", "meant"), [("keybord", "keyboard"), ("unkown", "unknown")])
def test_a_typo_is_pointed_out(typo, meant):
    with pytest.warns(DalabWarning, match=f"'{typo}' .checked. and '{meant}'"):
        dalab.Task.from_arrays(np.eye(2), ["keyboard", "mug"], np.eye(2), checked={0: typo})


def test_a_class_cut_from_the_source_is_new(folders):
    checked = checked_list(folders[1], "ant/0.png,ant")
    task = dalab.load_task(*folders, source_classes="bee,cat", checked=checked)
    assert task.classes == ["bee", "cat", "ant"] and task.target_private_classes == ["ant"]


def test_copies_are_matched_by_content(folders, tmp_path):
    (tmp_path / "sorted/wasp").mkdir(parents=True)
    shutil.copy(folders[1] / "bee/2.png", tmp_path / "sorted/wasp/renamed.png")
    shutil.copy(folders[1] / "bee/2.png", folders[1] / "bee/copy.png")
    task = dalab.load_task(*folders, checked=tmp_path / "sorted")
    assert filled(task.checked) == {6: "wasp", 8: "wasp"}
    with pytest.raises(DalabError, match=r"two labels: 'wasp' as .*renamed.png, and 'bee'"):
        other = checked_list(folders[1], "bee/copy.png,bee")
        dalab.load_task(*folders, checked=[tmp_path / "sorted", other])


def test_an_example_outside_the_target_is_refused(folders):
    with pytest.raises(DalabError, match=r"not in the target.*source.ant.0\.png"):
        dalab.load_task(*folders, checked=checked_list(folders[0], "ant/0.png,ant"))
    with pytest.raises(DalabError, match=r"do not exist.*9\.png"):
        dalab.load_task(*folders, checked=checked_list(folders[1], "ant/9.png,ant"))
    with pytest.raises(DalabError, match="lacks: -1, 2"):
        dalab.Task.from_arrays(np.eye(2), [0, 1], np.eye(2), checked={-1: 0, 2: 0})


def test_a_list_that_dalab_wrote_feeds_back_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_domain(Path("source"), ["=a", "b"], n=1)
    write_domain(Path("@target"), ["=a", "b"], n=1, seed=1)
    Path("run").mkdir()
    paths = dalab.load_task("source", "@target").target.paths
    table = pd.DataFrame({"number": [1, 2], "path": paths, "prediction": "b", "doubt": 0.5})
    write_csv(table.assign(label=["=a", None]), Path("run/audit.csv"))
    assert dalab.load_task("source", "@target", checked="run/audit.csv").checked == ["=a", None]
    assert dalab.load_task("source", "run/audit.csv").target.labels == ["=a", None]
    for unfilled in (table, table.assign(label=None)):
        write_csv(unfilled, Path("run/audit.csv"))
        with pytest.warns(DalabWarning, match="Nothing is checked"):
            assert (
                dalab.load_task("source", "@target", checked="run/audit.csv").checked == [None] * 2
            )


@pytest.mark.parametrize("text", ["path,label\nmoons/rotated/17,1.0", "moons/rotated/17 1"])
def test_embedded_examples_can_be_checked(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    task = dalab.load_task("moons/upright", "moons/rotated", checked=tmp_path / "a.txt")
    assert filled(task.checked) == {17: "1"}


def test_labels_for_also_returns_the_examples_held_out(folders, tmp_path):
    rows = ["target/1,Ant", "source/bee/0.png,bee", "source/bee/1.png,", "source/bee/2.png,NA"]
    rows = [row.replace("source", str(folders[0])) for row in rows]
    (tmp_path / "lists").mkdir()
    labels, others = labels_for(
        checked_list(tmp_path / "lists", *rows), ["target/0", "target/1"], ["d0", "d1"]
    )
    assert labels == [None, "Ant"]
    assert (others.items, others.labels) == ([folders[0] / "bee/0.png"], ["bee"])
