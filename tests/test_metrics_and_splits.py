import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn.metrics import recall_score

import dalab
from dalab import metrics
from dalab.data import splits
from dalab.data.batches import draw_rows

OFFICE31 = """back_pack bike bike_helmet bookcase bottle calculator desk_chair desk_lamp
desktop_computer file_cabinet headphones keyboard laptop_computer letter_tray mobile_phone monitor
mouse mug paper_notebook pen phone printer projector punchers ring_binder ruler scissors speaker
stapler tape_dispenser trash_can"""


def test_metrics_by_hand():
    labels = [0, 0, 0, 0, 1, 1, -1, -1, -1]
    said = [0, 0, 0, -1, 1, 2, -1, 0, 1]
    assert metrics.evaluate(labels, said) == approx(
        {
            "accuracy": 5 / 9,
            "mean_class_accuracy": (3 / 4 + 1 / 2 + 1 / 3) / 3,
            "known_accuracy": 5 / 8,
            "unknown_recall": 1 / 3,
            "h_score": 10 / 23,
        }
    )


def test_undefined_metrics_are_none():
    assert metrics.evaluate([0, 1], [0, -1])["h_score"] is None
    assert metrics.evaluate([-1], [-1])["known_accuracy"] is None
    assert metrics.evaluate([0, -1], [-1, 0])["h_score"] == 0
    assert set(metrics.evaluate([], []).values()) == {None}


@given(st.lists(st.tuples(st.integers(-1, 4), st.integers(-1, 4)), min_size=1, max_size=40))
def test_mean_class_accuracy_agrees_with_scikit_learn(pairs):
    labels, said = zip(*pairs, strict=True)
    found = metrics.evaluate(labels, said)
    expected = recall_score(labels, said, labels=sorted(set(labels)), average="macro")
    assert found["mean_class_accuracy"] == approx(expected)
    if found["h_score"] is not None:
        low, high = sorted([found["known_accuracy"], found["unknown_recall"]])
        assert low - 1e-12 <= found["h_score"] <= (low + high) / 2 + 1e-12


def test_calibration_error_by_hand():
    error = metrics.calibration_error([1.0, 0.9, 0.55, 0.55], [True, False, True, True])
    assert error == approx(0.5 * 0.45 + 0.5 * 0.45)


@pytest.mark.parametrize(
    ("setting", "source", "target", "commonness"),
    [
        ("closed", "0123456789", "0123456789", 1),
        ("partial", "0123456789", "01234", 0.5),
        ("open", "012345", "0123456789", 0.6),
        ("universal", "0123456", "0123789", 0.4),
        ("open-partial", "0123456", "0123789", 0.4),
    ],
)
def test_digit_splits(setting, source, target, commonness):
    task = dalab.load_task(setting=setting)
    assert (task.classes, task.target_classes) == (list(source), list(target))
    assert task.commonness == commonness and len(task.target) == 250 * len(target)


def test_benchmark_splits():
    source, target = splits.standard_split(OFFICE31.split(), "universal")
    assert sorted(set(source) - set(target))[::9] == ["bike_helmet", "paper_notebook"]
    assert sorted(set(target) - set(source))[::10] == ["pen", "trash_can"]
    assert splits.commonness(source, target) == 10 / 31
    home = ["Alarm_Clock", *(f"c{k:02}" for k in range(64))]
    sizes = [
        tuple(map(len, splits.standard_split(home, s))) for s in ("partial", "open", "universal")
    ]
    assert sizes == [(65, 25), (25, 65), (15, 60)]


@given(st.integers(3, 200), st.sampled_from(["closed", "partial", "open", "universal"]))
def test_any_split_is_the_setting_that_was_asked_for(K, setting):
    classes = [str(k) for k in range(K)]
    source, target = splits.standard_split(classes, setting)
    assert splits.setting_of(source, target) == setting
    assert {*source, *target} == set(classes) and len(source) >= 2 and set(source) & set(target)


def test_classes_by_name_and_several_domains():
    task = dalab.load_task(
        "digits/printed,digits/uci",
        ["digits/mnist", "digits/blend"],
        source_classes=[1, 2, 3],
        target_classes="2,3,9",
    )
    assert (task.setting, task.shared_classes, task.commonness) == ("universal", ["2", "3"], 0.5)
    assert len(task.target) == 1500 and task.source.name == "digits/printed,digits/uci"


def test_the_mnist_and_blend_domains_share_no_handwriting():
    from dalab.data.digits import _handwritten

    first, second = ({image.tobytes() for image in _handwritten(half)[0]} for half in (0, 1))
    assert len(first) == len(second) == 2500 and not first & second


@given(st.lists(st.integers(0, 3), min_size=1, max_size=30), st.integers(1, 9), st.integers(2, 50))
def test_batches_visit_examples_or_classes_evenly(labels, steps, batch_size):
    labels, rows = torch.tensor(labels), torch.arange(len(labels))
    visits = draw_rows(rows, steps, batch_size, 0).flatten().bincount(minlength=len(rows))
    assert np.ptp(visits.numpy()) <= 1
    turns = labels[draw_rows(rows, steps, batch_size, 0, labels)].flatten().bincount(minlength=4)
    assert np.ptp(turns[labels.unique()].numpy()) <= 1
