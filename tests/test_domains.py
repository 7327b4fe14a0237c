"""Folders, lists and arrays as users bring them."""

import shutil
import subprocess
import sys
import unicodedata

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUICK, blobs, write_domain

import dalab
from dalab.data import domains
from dalab.data.domains import load_domain, load_examples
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
    assert list(run.predictions) == [
        "path",
        "domain",
        "prediction",
        "confidence",
        "rejected",
        "novel",
    ]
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
        ("a.csv", "sep=;\nFile;old.csv\n\nfile_name;Category\nmy ant/0.png;NA\nbee/1.png;007"),
        ("a.csv", "my ant/0.png,NA,x\nbee/1.png,007,y"),
        ("a.csv", "image;class;size, cm\nmy ant/0.png;NA;1,5\nbee/1.png;007;2"),
        ("a.csv", "path,prediction,class,label\nmy ant/0.png,a,b,NA\nbee/1.png,a,b,007"),
        ("a.tsv", "filename\tclass\nmy ant/0.png\tNA\nbee/1.png\t007"),
        ("a.txt", "My insects\n\nmy ant/0.png NA 0.95\nbee/1.png 007 1 train"),
        ("a.txt", "my ant/0.png\tNA\tday one\nbee/1.png\t007\tday two"),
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
        ("a.csv", b"path,label\nant/0.png,\x81\x8d", "Save it as UTF-8"),
        ("a.csv", b"photo,kind\nant/0.png,ant", "'path' and 'label'"),
        ("a.txt", b"path prediction\nant/0.png ant", "'path' and 'label'"),
        ("a.csv", b"file,class,category\nant/0.png,ant,insect", "class, category could hold"),
        ("a.txt", b"ant/0.png grade 1\nant/1.png grade 2", "'grade 1' or 'grade'"),
        ("a.zip", b"PK", "Unpack"),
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


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("label", ["crème", "piñata", "€"])
def test_encodings(folders, encoding, label):
    (folders[0] / "a.csv").write_text(f"path,label\nant/0.png,{label}\n", encoding)
    assert load_domain(folders[0] / "a.csv").labels == [label]


@pytest.mark.parametrize(
    ("first", "second", "labels"),
    [
        ("ant webcam", "bee dslr", ["ant", "bee"]),
        ("fire ant", "honey bee", ["fire ant", "honey bee"]),
        ("grade 1", "other", ["grade 1", "other"]),
        ('"grade 1" 7', '"grade 2" 8', ["grade 1", "grade 2"]),
        ("3 17", "4 18", ["3", "4"]),
    ],
)
def test_several_words_after_a_path(folders, first, second, labels):
    (folders[0] / "a.txt").write_text(f"ant/0.png {first}\nbee/0.png {second}")
    assert load_domain(folders[0] / "a.txt").labels == labels


def test_a_table_with_no_label_column_says_so(folders):
    (folders[0] / "a.csv").write_text("path,species\nant/0.png,ant")
    with pytest.warns(DalabWarning, match="unlabelled.*species"):
        assert load_domain(folders[0] / "a.csv").labels == [None]


def listed(folder, labels):
    files = sorted(folder.glob("*/*.png"))
    rows = (f"{file},{label}\n" for file, label in zip(files, labels, strict=False))
    (folder / "a.csv").write_text("path,label\n" + "".join(rows))
    return folder / "a.csv"


def test_marks_for_no_label_are_unscored_and_whole_numbers_match(folders):
    target = listed(folders[1], ["0.0", "1.00e+00", "-1", "-1.0", "NA", "#N/A"])
    task = dalab.load_task(listed(folders[0], [0, 1]), target)
    assert task.target.labels == ["0", "1", None, None, None, None] and task.setting == "closed"
    arrays = dalab.Task.from_arrays(np.eye(2), [0, 1], np.eye(2), [-1, 1])
    assert arrays.target.labels == [None, "1"]


def test_a_mark_is_a_class_where_a_folder_or_the_source_says_so(folders, tmp_path):
    target = listed(folders[1], ["-1", "NA", "1"])
    assert dalab.load_task(listed(folders[0], [-1, 1]), target).target.labels == ["-1", None, "1"]
    named = write_domain(tmp_path / "named", ["NA", "1"], seed=2)
    assert dalab.load_task(named, target).target.labels == [None, "NA", "1"]
    assert dalab.load_task(listed(folders[0], [0, 1]), named).target_private_classes == ["NA"]
    with pytest.raises(DalabError, match=r"needs a label.*2\.png.*-1 and NA"):
        dalab.load_task(listed(folders[0], [0, 1, -1]), target)


def test_splits_and_wrappers_are_not_classes(tmp_path):
    for split in ["Train", "valid", "test_set"]:
        write_domain(tmp_path / "download/insects" / split, ["ant", "bee"], n=1)
    assert load_domain(tmp_path / "download").labels == ["ant", "bee"] * 3
    vehicles = write_domain(tmp_path / "vehicles", ["bus", "train"], n=1)
    assert load_domain(vehicles).labels == ["bus", "train"]
    assert load_domain(write_domain(tmp_path / "flat", ["train", "test"], n=1)).labels == [None] * 2
    for split in ["seg_train", "seg_test"]:
        write_domain(tmp_path / "odd" / split, ["ant", "bee"], n=1)
    with pytest.warns(DalabWarning, match="If they are splits.*seg_test"):
        load_domain(tmp_path / "odd")


def test_a_targets_only_class_is_not_a_wrapper(folders, tmp_path):
    write_domain(tmp_path / "t/ant", ["monday", "tuesday"], n=1, seed=2)
    assert dalab.load_task(folders[0], tmp_path / "t").target.labels == ["ant", "ant"]


def test_a_target_inside_the_source_is_left_out_of_it(folders):
    target = folders[1].rename(folders[0] / "field")
    with pytest.warns(DalabWarning, match="inside the source.*field"):
        task = dalab.load_task(folders[0], target)
    assert (task.classes, len(task.source), len(task.target)) == (["ant", "bee", "cat"], 12, 12)


def test_repeated_files_are_named_and_kept(folders):
    source, target = folders
    shutil.copy(source / "ant/0.png", target / "ant/leak.png")
    shutil.copy(source / "bee/1.png", source / "cat/twin.png")
    with pytest.warns(DalabWarning) as caught:
        assert len(dalab.load_task(source, target).examples) == 26
    both, twice = (str(warning.message) for warning in caught)
    assert "both the source and the target" in both and both.endswith("leak.png")
    assert "two labels" in twice and twice.endswith("twin.png")


def test_a_dataframes_columns_are_matched_by_name():
    source = pd.DataFrame({"age": pd.array([30, 40], "Int64"), "smokes": [True, False]})
    swapped = source[["smokes", "age"]]
    task = dalab.Task.from_arrays(source, pd.Series([5, 7]), swapped).without_target_labels()
    assert task.columns == ["age", "smokes"] and task.integer_labels
    for examples in (task.target, load_examples(swapped, task.columns)):
        assert np.array_equal(examples.items, [[30, 1], [40, 0]])
    with pytest.raises(DalabError, match=r"source's columns.*'age', 'years'"):
        load_examples(source.rename(columns={"age": "years"}), task.columns)
    with pytest.raises(DalabError, match="not numbers: name"):
        load_examples(source.assign(name=["a", "b"]))


def test_blank_labels_and_bfloat16():
    x = torch.eye(4, dtype=torch.bfloat16)
    task = dalab.Task.from_arrays(x, list("1212"), x, pd.Series(["1", pd.NA, " ", np.nan]))
    assert task.target.labels == ["1", None, None, None]
    assert task.columns is None and not task.integer_labels
    for given in (x, np.eye(4), np.eye(4).tolist()):
        assert np.array_equal(load_examples(given).items, np.eye(4))


def test_examples_may_be_named_like_a_domain(folders):
    assert len(load_examples(str(folders[0]))) == 12 and len(load_examples(list(folders))) == 24


def test_loading_a_task_needs_neither_torch_nor_pandas(folders):
    script = f"""
import sys, dalab
dalab.load_task({str(folders[0])!r}, {str(listed(folders[1], ["ant"]))!r})
assert not {{"torch", "pandas"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script], check=True)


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
