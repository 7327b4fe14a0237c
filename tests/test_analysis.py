"""Diagnostics, tables and figures."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from helpers import blobs
from pytest import approx

import dalab
from dalab import analysis, plot
from dalab.auto import diagnostics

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


def test_many_classes_stay_readable():
    run = dalab.train(dalab.Task.from_arrays(*blobs(range(300), range(300), n=2)), "mcc", steps=5)
    for draw in (plot.confusion_matrix, plot.class_correlation, plot.class_shares):
        assert len(draw(run).get_xticklabels()) == 32
    assert len(analysis.tsne(run, most=100)) == 100
