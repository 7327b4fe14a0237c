"""Folders, lists and arrays as users bring them."""

import shutil
import unicodedata

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUICK, blobs, write_domain

import dalab
from dalab.data import domains
from dalab.data.domains import load_domain
from dalab.data.names import class_key
from dalab.errors import DalabError, DalabWarning


def test_classes_match_by_name_and_a_missing_one_shifts_no_label(tmp_path):
    source = write_domain(tmp_path / "s", ["ant", "bee", "cat"])
    task = dalab.load_task(source, write_domain(tmp_path / "t", ["bee", "cat", "dog"], seed=1))
    assert task.labels[12:].tolist() == [1] * 4 + [2] * 4 + [-1] * 4
    assert (task.source_private_classes, task.target_private_classes) == (["ant"], ["dog"])
    assert "Setting: universal, commonness 0.50" in repr(task)
    assert dalab.train(task, "source_only", steps=40, batch_size=12).metrics["known_accuracy"] == 1


@pytest.mark.parametrize("spelling", ["Café Pack", "CaféPack", "café-pack", "CAFÉ__PACK "])
def test_spelling_does_not_matter(tmp_path, spelling):
    source = write_domain(tmp_path / "s", ["café_pack", "mug"])
    target = write_domain(tmp_path / "t", [unicodedata.normalize("NFD", spelling), "Mug"])
    assert dalab.load_task(source, target).shared_classes == ["café_pack", "mug"]


def test_separators_that_carry_meaning_are_kept():
    assert len({class_key(name) for name in ["1", "-1", "11", "1-1", "A", "A-", "A+"]}) == 7


def test_near_misses_are_pointed_out_and_not_merged(tmp_path):
    source = write_domain(tmp_path / "s", ["keyboard", "mug"])
    with pytest.warns(DalabWarning, match="'keyboards' .target. and 'keyboard'"):
        task = dalab.load_task(source, write_domain(tmp_path / "t", ["keyboards", "mug"]))
    assert task.shared_classes == ["mug"]


def test_no_class_in_common_shows_both_lists_and_the_cure_works(folders, tmp_path):
    camera = write_domain(tmp_path / "camera", ["100CANON", "101CANON"])
    with pytest.raises(DalabError, match=r"(?s)no class name in common.*ant, bee, cat.*100CANON"):
        dalab.load_task(folders[0], camera)
    assert dalab.load_task(folders[0], camera, ignore_target_labels=True).setting is None


def test_a_flat_target_trains_and_has_no_metrics(folders):
    run = dalab.train(dalab.load_task(folders[0], folders[1] / "ant"), "uan", **QUICK)
    assert set(run.metrics.values()) == {None}
    assert list(run.predictions) == ["path", "domain", "prediction", "confidence", "rejected"]
    with pytest.raises(DalabError, match="lack target labels"):
        dalab.load_task(folders[0], folders[1] / "ant", "partial")


def test_litter_is_ignored_and_an_empty_class_is_named(folders):
    source = folders[0]
    clean = load_domain(source)
    for litter in [
        ".ipynb_checkpoints/a.png",
        "ant/.ipynb_checkpoints/a.png",
        "__MACOSX/ant/a.png",
        "ant/._0.png",
    ]:
        (source / litter).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source / "ant/0.png", source / litter)
    for text in ["README", "notes.txt", "ant/Thumbs.db", "bee/.DS_Store"]:
        (source / text).write_text("text")
    (source / "dog").mkdir()
    with pytest.warns(DalabWarning, match="left out: dog"):
        assert load_domain(source) == clean


def test_nested_folders_links_and_unusual_names_load(folders, tmp_path):
    source = folders[0].rename(tmp_path / "мои фото, 2024")
    (source / "ant/day 1/朝").mkdir(parents=True)
    (source / "ant/0.png").rename(source / "ant/day 1/朝/Ant.PNG")
    (source / "ant/1.png").rename(source / "ant/no suffix")
    (source / "ant/loop").symlink_to(source)
    (source / "dog").symlink_to(folders[1] / "cat")
    assert load_domain(str(source)).labels == [
        c for c in ["ant", "bee", "cat", "dog"] for _ in range(4)
    ]


def test_both_layouts_of_office31_load(tmp_path):
    write_domain(tmp_path / "a/images", ["ant", "bee"], n=1)
    assert (
        load_domain(tmp_path / "a").labels
        == load_domain(tmp_path / "a/images").labels
        == ["ant", "bee"]
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "my ant/0.png NA\nbee/1.png 007\n"),
        ("a.txt", "\ufeff# a comment\r\nmy ant\\0.png\tNA \r\n\r\n.\\bee\\1.png   007"),
        ("a.TXT", '"my ant/0.png" NA\rbee/1.png,007\r'),
        ("a.csv", "path,label\nmy ant/0.png,NA\nbee/1.png,007\n"),
        (
            "a.csv",
            '\ufeffLabel; Path ;note;\r\nNA;"my ant\\0.png";a, b;\r\n;;;\r\n007;bee/1.png\r\n',
        ),
        ("a.csv", ",path,label\n0,my ant/0.png,NA\n1,bee/1.png,007\n"),
    ],
)
def test_lists_as_people_save_them(tmp_path, name, text):
    write_domain(tmp_path, ["my ant", "bee"])
    (tmp_path / name).write_bytes(text.encode())
    domain = load_domain(tmp_path / name)
    assert domain.items == [tmp_path / "my ant/0.png", tmp_path / "bee/1.png"]
    assert domain.labels == ["NA", "007"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "path,label\nant/0.png,ant".encode("utf-16"), "not UTF-8"),
        ("a.csv", b"path,class\nant/0.png,ant", "'path' and 'label'"),
        ("a.csv", b"path,label\nant/0.png,ant,bee", "line 2"),
        ("a.txt", b"ant/0.png ant\nants and bees", "line 2"),
        ("a.txt", b"ant/9.png ant", r"do not exist.*9\.png"),
        ("a.txt", b"", "no images"),
    ],
)
def test_a_bad_list_names_its_cause(folders, name, content, cause):
    (folders[0] / name).write_bytes(content)
    with pytest.raises(DalabError, match=cause):
        load_domain(folders[0] / name)


def test_a_partly_labelled_target_is_scored_where_it_can_be(folders):
    (folders[1] / "a.csv").write_text("path,label\nant/0.png,ant\nbee/0.png,\ncat/0.png,bee\n")
    run = dalab.train(dalab.load_task(folders[0], folders[1] / "a.csv"), "source_only", steps=40)
    assert len(run.predictions) == 3 and run.metrics["accuracy"] == 0.5


def test_a_class_called_unknown_is_not_a_rejection():
    x_s, y_s, x_t, y_t = blobs([0, 1], [0, 1, 2])
    names = np.array(["unknown", "known", "new"])
    task = dalab.Task.from_arrays(x_s, names[y_s], x_t, names[y_t])
    kept, rejected = (dalab.train(task, "source_only", steps=30, threshold=t) for t in ("none", 1))
    assert (kept.metrics["known_accuracy"], kept.metrics["unknown_recall"]) == (1, 0)
    assert (rejected.metrics["known_accuracy"], rejected.metrics["unknown_recall"]) == (0, 1)
    assert set(rejected.predictions["prediction"]) == {"unknown (rejected)"}


def test_users_text_stays_text(tmp_path):
    names = ["=1+1", "$\\frac{$", "<b>x", "-1", "@a"]
    task = dalab.load_task(write_domain(tmp_path / "s", names), write_domain(tmp_path / "t", names))
    run = dalab.train(task, **QUICK)
    written = pd.read_csv(run.save(tmp_path / "run") / "predictions.csv", dtype=str)
    assert set(written["label"]) == {"'=1+1", "$\\frac{$", "<b>x", "-1", "'@a"}
    assert "&lt;b&gt;x" in task._repr_html_() and "<b>" not in task._repr_html_()
    for draw in (dalab.plot.confusion_matrix, dalab.plot.class_shares, dalab.plot.tsne):
        draw(run).figure.canvas.draw()  # read as mathematics, the second name would raise


@pytest.mark.parametrize("method", ["source_only", "mcc+uan"])
@pytest.mark.parametrize("options", [{}, {"backbone": "resnet18"}])
def test_the_smallest_task_works(tmp_path, method, options, request):
    options = options and {"backbone": request.getfixturevalue("resnet18"), "image_size": 32}
    source, target = write_domain(tmp_path / "s", "ab", n=1), write_domain(tmp_path / "t", "a", n=1)
    run = dalab.train(dalab.load_task(source, target), method, steps=5, batch_size=64, **options)
    assert len(run.predictions) == 1 and run.logits().isfinite().all()


def test_too_little_is_refused(folders, tmp_path):
    with pytest.raises(DalabError, match="needs from 2"):
        dalab.load_task(write_domain(tmp_path / "one", ["ant"]), folders[1])
    with pytest.raises(DalabError, match="needs a label"):
        dalab.load_task(folders[0] / "ant", folders[1])
    (tmp_path / "empty").mkdir()
    with pytest.raises(DalabError, match="holds no images"):
        dalab.load_task(folders[0], tmp_path / "empty")


def test_too_much_is_refused():
    with pytest.raises(DalabError, match="limit is 1,000,000"):
        domains.from_array("x", np.zeros((1_000_001, 1)))
    with pytest.raises(DalabError, match="to 5,000 classes"):
        dalab.Task.from_arrays(np.zeros((5001, 2)), range(5001), np.zeros((1, 2)))


def test_image_arrays_in_any_layout():
    grey = np.random.default_rng(0).integers(0, 256, (5, 8, 8), dtype=np.uint8)
    colour = np.repeat(grey[..., None], 3, axis=-1)
    for x in (grey, colour, grey / 255, torch.tensor(grey[:, None]), colour.transpose(0, 3, 1, 2)):
        assert np.array_equal(domains.from_array("x", x).items, colour)


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        (np.array([[0, 1], [np.nan, 1]]), "NaN or infinite values in 1 row.s., first 1"),
        (np.zeros((2, 3)), "2 features and 3 features"),
        (-np.ones((2, 8, 8)), "Undo any normalisation"),
        (np.zeros(4), "N x D features"),
    ],
)
def test_bad_arrays_are_refused(target, cause):
    with pytest.raises(DalabError, match=cause):
        dalab.Task.from_arrays(np.eye(2), [0, 1], target)
