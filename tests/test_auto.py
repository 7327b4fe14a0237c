"""Our method: its steps by hand, and its safety under mixes of classes."""

import math

import numpy as np
import pytest
import torch
from helpers import blobs
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import dalab
from dalab import analysis
from dalab.auto import space, threshold
from dalab.auto.geometry import unit
from dalab.auto.method import Auto, CosineClassifier
from dalab.config import Settings
from dalab.errors import DalabWarning
from dalab.methods import Batch, set_up


def arrays(target, source=range(10), n=30):
    return blobs(source, target, n=n, width=256, noise=1.5)


def test_an_example_is_averaged_with_its_own_nearest_neighbour():
    angles = torch.tensor([0.0, 180, 20, 210]).deg2rad()  # 0 is near 2, and 1 near 3
    x = torch.stack([angles.cos(), angles.sin()], dim=1)
    graph = space.Neighbours()
    graph.fit(x, n_classes=1)
    centred = unit(x - x.mean(dim=0))
    averaged = space.average(x, graph.edges(x), x)
    for row, neighbour in enumerate([2, 3, 0, 1]):
        weight = (centred[row] @ centred[neighbour]) ** 2
        torch.testing.assert_close(
            averaged[row], (0.5 * x[row] + weight * x[neighbour]) / (0.5 + weight)
        )


@pytest.mark.parametrize("counts", [[30, 30, 30], [80, 5, 5]])
def test_the_shift_is_found_whatever_the_mix_of_classes(counts):
    means, shift = 0.8 * torch.eye(8)[:3], 0.6 * torch.eye(8)[7]
    target = means.repeat_interleave(torch.tensor(counts), dim=0) + shift
    alone = torch.zeros(90, 1, dtype=torch.long), torch.zeros(90, 1)
    found, found_counts = space.fit_shift(target, alone, means)
    torch.testing.assert_close(found, shift, atol=1e-4, rtol=0)
    assert found_counts.tolist() == approx(counts, abs=0.01)


def test_the_loss_by_hand():
    x, counts = unit(torch.tensor([[1.0, 0.9], [0.2, 1.0], [1.0, 0.7]])), torch.tensor([16.0, 1.0])
    G = CosineClassifier(torch.eye(2), counts)
    auto = Auto(G, 0.5 * torch.eye(2), counts)
    set_up(auto, Settings(mu=2), 2)
    terms = auto(Batch(x, G(x), torch.zeros(3), x, G(x), torch.tensor(0.0)))

    cosines = x.numpy() + 0.3 * np.log([17, 2]) / 40
    Y, first_guess = (
        np.exp(s * cosines) / np.exp(s * cosines).sum(1, keepdims=True) for s in (10, 40)
    )
    W = (1 + np.exp((Y * np.log(Y)).sum(1))) * x.numpy().max(1)
    C = Y.T @ np.diag(W) @ Y
    rows = np.array([8, 1]) / 9  # 16 and 1, to the power 3/4
    assert terms["mcc"].item() == approx(2 * rows @ (1 - np.diag(C) / C.sum(1)), rel=1e-4)
    assert terms["hold"].item() == approx(-0.2 * (first_guess * np.log(Y)).sum(1).mean(), rel=1e-4)


def test_otsus_cut_by_hand():
    # The variance between groups is 0.16 × 0.55² at the first gap, and 0.24 / 3² at the next.
    scores = torch.tensor([0.2] * 20 + [0.7] * 40 + [0.8] * 40)
    assert threshold.otsu(scores) == approx(0.45)


def test_unfamiliar_examples_are_evidence_only_if_they_are_like_each_other():
    familiarity, axes = torch.tensor([0.8] * 360 + [0.06] * 40), torch.eye(42)
    usual = axes[0].expand(360, -1)
    a_class, oddities = torch.cat([usual, axes[1].expand(40, -1)]), torch.cat([usual, axes[2:]])
    # Likeness is 1, or at its floor of 0.1 for the oddities. √(0.1 × 0.9) + 1/2 is 0.8.
    assert threshold.separation(a_class, familiarity) == approx(0.8 * (1 - 0.06 / 0.8) - 4 / 20)
    assert threshold.separation(oddities, familiarity) == approx(
        0.8 * (1 - 0.6 / 0.8) - 4 / 20, abs=1e-6
    )
    assert [threshold.evidence_of_unknowns(x, familiarity) for x in (a_class, oddities)] == [1, 0]


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [(0, (-math.inf, None)), (0.5, (0.25, None)), (1, (0.5, 0.25)), (None, (0.5, None))],
)
def test_the_cut_rises_with_the_evidence_and_a_share_is_given_only_when_it_is_clear(
    evidence, expected
):
    scores = torch.tensor([0.0, 0.25] + [0.75] * 6)
    unchecked = torch.full((8,), threshold.NOT_CHECKED)
    assert threshold.choose_cut(scores, unchecked, evidence) == expected


@given(st.lists(st.integers(-99, 99), min_size=2, max_size=40, unique=True), st.floats(0, 0.99))
def test_a_share_is_cut_off_to_the_nearest_example(values, share):
    scores = torch.tensor(values).float()
    below = int((scores < threshold.at_share(scores, share)).sum())
    assert abs(below - share * len(values)) <= 1 and below < len(values)


@pytest.mark.parametrize("chosen", ["at random", "lowest", "lowest accepted"])
def test_the_unknown_share_is_not_skewed_by_how_the_checked_examples_were_chosen(chosen):
    generator = torch.Generator().manual_seed(0)
    is_unknown = torch.arange(1000) < 200
    scores = 0.1 * torch.randn(1000, generator=generator) + torch.where(is_unknown, 0.3, 0.7)
    rows = {
        "at random": torch.randperm(1000, generator=generator),
        "lowest": scores.argsort(),
        "lowest accepted": scores.argsort()[180:],
    }[chosen][:40]
    checked = torch.full((1000,), threshold.NOT_CHECKED)
    checked[rows] = torch.where(is_unknown[rows], threshold.UNKNOWN, 0)
    assert threshold.choose_cut(scores, checked, evidence=0)[1] == approx(0.2, abs=0.07)


@pytest.mark.parametrize(
    ("target", "unknown_share", "absent"),
    [
        (range(10), None, ""),
        (range(4), None, "456789"),
        ([0] * 9 + [1], None, "23456789"),
        (range(20), 0.5, ""),
        ([*range(6), *range(10, 16)], 0.5, "6789"),
    ],
)
def test_one_configuration_finds_the_setting(target, unknown_share, absent):
    run = dalab.train(dalab.Task.from_arrays(*arrays(target)))
    assert run.diagnostics["unknown_share"] == approx(unknown_share, abs=0.05)
    assert "".join(run.diagnostics["absent_classes"]) == absent
    assert run.metrics["accuracy"] > 0.95
    if unknown_share is None:
        assert analysis.summary(run)["Estimated share of unknown images"] == "cannot tell"


def test_a_target_of_one_class_is_not_split():
    run = dalab.train(dalab.Task.from_arrays(*arrays([0] * 6)))
    assert run.metrics["accuracy"] > 0.95 and run.diagnostics["unknown_share"] is None


def test_a_thin_target_costs_no_class():
    x_s, y_s, x_t, y_t = arrays(range(10))
    run = dalab.train(dalab.Task.from_arrays(x_s, y_s, x_t[y_t < 4][::12]))
    assert (run.predict(x_t)["prediction"] == y_t).mean() > 0.95


def test_copies_count_once():
    x_s, y_s, x_t, _ = arrays(range(10), n=10)
    once, often = (
        dalab.train(dalab.Task.from_arrays(x_s, y_s, np.tile(x_t, (k, 1)))) for k in (1, 5)
    )
    assert torch.equal(once.logits("target"), often.logits("target")[:100])


def test_the_user_may_set_the_unknown_share():
    run = dalab.train(dalab.Task.from_arrays(*arrays(range(11))), unknown_share=1 / 11)
    assert run.target["rejected"].sum() == 30 and run.metrics["h_score"] > 0.95


def test_what_is_like_neither_domain_is_marked_novel():
    x_s, y_s, x_t, y_t = arrays(range(11), n=40)
    seen = (y_t < 10) & (np.arange(len(y_t)) % 4 > 0)
    run = dalab.train(dalab.Task.from_arrays(x_s, y_s, x_t[seen]))
    with pytest.warns(DalabWarning, match="unlike anything"):
        novel = run.predict(x_t)["novel"]
    assert novel[y_t == 10].all() and not novel[seen].any() and novel[y_t < 10].mean() < 0.06


def test_nothing_is_rejected_on_the_moons():
    run = dalab.train(dalab.load_task("moons/upright", "moons/rotated"))
    assert run.predictor.cut == -math.inf and run.metrics["accuracy"] > 0.85


@pytest.mark.parametrize("method", ["auto", "uan"])
def test_checked_labels_add_a_class_set_the_cut_and_are_kept(method, tmp_path):
    x_s, y_s, x_t, y_t = arrays(range(7), source=range(5))
    names = np.array([*"01234", "new", "unknown"])[y_t]
    checked = {row: names[row] for row in range(0, 210, 6)} | {1: "3"}  # whoever says so is right
    run = dalab.train(dalab.Task.from_arrays(x_s, y_s, x_t, names, checked), method, out=tmp_path)
    said = dalab.load_run(tmp_path).predict(x_t)["prediction"].astype(str)
    assert said[list(checked)].tolist() == list(checked.values())
    assert said.tolist() == run.target["prediction"].tolist()
    others = ~np.isin(np.arange(210), list(checked))
    assert run.metrics["accuracy"] == approx((said == names)[others].mean())
    for name in ("new", "unknown"):
        assert (said[others & (names == name)] == name).mean() > 0.8


def test_checked_labels_can_turn_adaptation_off():
    """The target's clusters are two cameras, and the classes differ only a little within each."""
    rng = np.random.default_rng(0)
    y, camera = np.arange(400) % 2, np.arange(400) // 2 % 100
    x_s, x_t = 0.02 * rng.normal(size=(2, 400, 256)) + 1
    for x in (x_s, x_t):
        x[:, 0] += 0.5 * (2 * y - 1)
    x_t[:, 1:] += rng.normal(size=(100, 255))[camera]
    checked = dict(enumerate(y[:100]))
    with_labels = dalab.train(dalab.Task.from_arrays(x_s, y, x_t, y, checked))
    assert with_labels.diagnostics["adapted"] is False and with_labels.metrics["accuracy"] > 0.8
