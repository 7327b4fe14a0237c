"""Diagnostics, tables and figures."""

from collections import Counter
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import blobs
from matplotlib.colors import to_hex
from pytest import approx

import dalab
from dalab import analysis, plot
from dalab.auto import diagnostics
from dalab.plot.style import BLUE, GREY, RED

UNLABELLED = """training_curves class_correlation entropy_weights domain_similarity entropy
transferability familiarity class_shares tsne"""
LABELLED = "confusion_matrix reliability threshold_sweep"


def test_diagnostics_by_hand():
    source, labels = torch.tensor([[0.0, 1], [0, -1], [4, 1], [4, -1]]), torch.tensor([0, 0, 1, 1])
    assert diagnostics.domain_gap(source, labels, source + torch.tensor([0, 2])) == approx(0.5)
    assert diagnostics.effective_classes(torch.tensor([0, 0, 3, 3])) == approx(2)
    assert diagnostics.neighbour_agreement(source, labels, k=1) == 1
    assert diagnostics.neighbour_agreement(source, torch.tensor([0, 1, 0, 1]), k=1) == -1
    assert diagnostics.neighbour_agreement(source, torch.zeros(4, dtype=int), k=1) == 0


def test_rejected_examples_group_into_their_true_classes():
    task = dalab.Task.from_arrays(*blobs(range(6), range(10), width=256))
    run = dalab.train(task, steps=40)
    groups = analysis.candidate_classes(run)
    members = run.outputs.loc[groups.index].groupby(groups["candidate"])["label"].agg(set)
    assert sorted(map(sorted, members)) == [["6"], ["7"], ["8"], ["9"]]


def test_the_confused_pair_and_the_images_to_check_are_the_overlapping_ones():
    x_s, y_s, x_t, y_t = blobs(range(5), range(5))
    for x, y in ((x_s, y_s), (x_t, y_t)):
        x[y == 3] += x[y == 1].mean(0) - x[y == 3].mean(0)
    task = dalab.Task.from_arrays(x_s, y_s, x_t, y_t)
    run, other = (dalab.train(task, "source_only", steps=40, seed=seed) for seed in (0, 1))
    assert analysis.confused_pairs(run).iloc[0, :2].tolist() == ["1", "3"]
    assert set(run.outputs["label"][analysis.check_first(run, other).index[:10]]) <= {"1", "3"}
    moves = analysis.changes(run, other)
    assert moves["images"].sum() == (run.target["prediction"] != other.target["prediction"]).sum()


def test_figures_draw_and_leave_the_users_style_alone(run, task):
    before = dict(plt.rcParams)
    unlabelled = dalab.train(task.without_target_labels(), "uan", steps=10)
    for name in (UNLABELLED + " " + LABELLED).split():
        for each in (run, unlabelled):
            if each is unlabelled and name in LABELLED.split():
                with pytest.raises(dalab.DalabError, match="needs target labels"):
                    getattr(plot, name)(each)
            else:
                assert getattr(plot, name)(each).has_data()
        plt.close("all")
    assert dict(plt.rcParams) == before


def test_matrices_have_true_classes_in_rows_that_add_to_one(run):
    for draw in (plot.confusion_matrix, plot.class_correlation):
        np.testing.assert_allclose(draw(run).images[0].get_array().sum(axis=1), 1, atol=1e-5)
    names = [label.get_text() for label in plot.confusion_matrix(run).get_yticklabels()]
    assert names == ["0", "1", "2", "3", "(private)"]


def test_a_cut_near_the_mean_does_not_cross_its_label(task):
    run = dalab.train(task.without_target_labels(), steps=5)
    scores = run.target["familiarity"]
    for offset in (-0.02, 0.02):
        run.predictor.cut.fill_(scores.mean() + offset * np.ptp(scores))
        ax = plot.familiarity(run)
        ax.figure.canvas.draw()
        label = ax.texts[0].get_window_extent()
        assert not label.x0 < ax.lines[0].get_window_extent().x0 < label.x1


def test_answers_tints_each_outcome_in_proportion():
    def answering(said, accuracy):
        """A run on black images: three source cats, twenty target cats and two target owls."""
        labels = ["cat"] * 23 + ["owl"] * 2
        groups = ["source-shared"] * 3 + ["target-shared"] * 20 + ["target-private"] * 2
        rows = pd.DataFrame({"label": labels, "group": groups, "prediction": ["cat"] * 3 + said})
        rows["rejected"] = rows["prediction"] == "unknown"
        return SimpleNamespace(
            outputs=rows,
            source=rows[:3],
            target=rows[3:],
            config={"target_classes": ["cat", "owl"]},
            metrics={"accuracy": accuracy},
            images=lambda chosen: np.zeros((len(chosen), 2, 2, 3)),
        )

    def tiles(ax):
        """How many tiles of each colour are in each line."""
        return Counter(
            (int(tile.get_extent()[3]), to_hex(tile.get_array()[0, 0].tolist()).upper())
            for tile in ax.images
        )

    before = answering(["cat"] * 12 + ["dog"] * 8 + ["cat"] * 2, 12 / 22)
    after = answering(["cat"] * 18 + ["unknown"] * 3 + ["dog"], 19 / 22)
    source, left, right = plot.answers({"before": before, "after": after}).figure.axes
    black = "#000000"
    assert [name.get_text() for name in source.get_yticklabels()] == ["cat", "owl"]
    assert tiles(source) == {(0, black): 3}
    assert [text.get_text() for text in source.texts] == ["not in this domain"]
    assert tiles(left) == {(0, black): 6, (0, RED): 4, (1, RED): 2}  # ten tiles for twenty cats
    assert tiles(right) == {(0, black): 9, (0, GREY): 1, (1, BLUE): 1, (1, RED): 1}
    assert right.get_title() == "Target, after\n86% right"


def test_many_classes_stay_readable():
    run = dalab.train(dalab.Task.from_arrays(*blobs(range(300), range(300), n=2)), "mcc", steps=5)
    for draw in (plot.confusion_matrix, plot.class_correlation, plot.class_shares):
        assert len(draw(run).get_xticklabels()) == 32
    assert len(analysis.tsne(run, most=100)) == 100
