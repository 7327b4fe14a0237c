"""A few labels: the sample, the intervals, and what must never be counted."""

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, tiny_backbone, write_domain
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pytest import approx
from scipy import stats

import dalab
from dalab.cli import main
from dalab.errors import DalabError, DalabWarning
from dalab.runs.audit import paired_gain, wilson


@given(st.integers(1, 200), st.floats(0, 1))
def test_wilsons_interval_is_scipys(n, share):
    right = round(share * n)
    assert wilson(right / n, n) == approx(
        stats.binomtest(right, n).proportion_ci(method="wilson"), abs=1e-6
    )


def test_the_intervals_cover_the_truth_about_95_times_in_100():
    counts = np.arange(51)
    coverage = [
        stats.binom.pmf(counts, 50, p)
        @ [low <= p <= high for low, high in (wilson(k / 50, 50) for k in counts)]
        for p in np.linspace(0.3, 0.97, 30)
    ]
    assert np.mean(coverage) == approx(0.95, abs=0.01) and min(coverage) > 0.91

    outcomes = np.random.default_rng(0).choice(4, (2000, 50), p=[0.6, 0.15, 0.05, 0.2])
    gains = [paired_gain(np.isin(o, [0, 1]), np.isin(o, [0, 2])) for o in outcomes]
    assert np.mean([low <= 0.1 <= high for _, low, high, _ in gains]) == approx(0.955, abs=0.02)


def test_the_loop_from_sample_to_score_to_retraining(folders, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    words = "train --source source --target target --ignore-target-labels --steps 30"
    main(f"{words} --out run".split())
    main(["audit", "run", "--sample", "8", "--out", "look"])
    sample = pd.read_csv("look/audit.csv")
    assert len(sample) == 8 and sample["label"].isna().all() and "prediction" not in sample
    assert Image.open("look/audit.png").width > 1000
    with pytest.raises(DalabError, match="no label to score"):
        dalab.audit("run", "look/audit.csv")

    sample["label"] = sample["path"].str.split("/").str[-2].str.upper()
    sample.loc[0, "label"] = "zebra"
    sample.to_csv("look/audit.csv", sep=";", index=False)
    with pytest.raises(SystemExit, match="may hold labels"):
        main(["audit", "run", "--out", "look"])
    table = dalab.audit("run", "look/audit.csv", baseline="run")
    assert table.loc["accuracy"].tolist() == approx([7 / 8, *wilson(7 / 8, 8), 8])
    assert table["value"][["unknown_recall", "known_accuracy", "accuracy_gain"]].tolist() == [
        0,
        1,
        0,
    ]

    main(f"{words} --checked look/audit.csv --out again".split())
    assert "zebra" in dalab.load_run("again").classes
    with pytest.warns(DalabWarning, match="8 checked"):
        assert dalab.audit("run", "target", baseline="again").loc["accuracy", "n"] == 4
    capsys.readouterr()
    main(["audit", "run", "target"])
    assert "mean_class_accuracy" in capsys.readouterr().out


def test_a_held_out_split_with_an_unknown_class_against_a_baseline(folders, tmp_path):
    task = dalab.load_task(*folders)
    run, baseline = (
        dalab.train(task, backbone=tiny_backbone(), threshold=cut, **QUICK) for cut in ("none", 1)
    )
    held_out = write_domain(tmp_path / "held out", ["ant", "bee", "dog"], n=5, seed=7)
    table = dalab.audit(run, held_out, baseline)
    assert table["n"].tolist() == [15, 15, 10, 5, 15, 15]
    assert table["value"].tolist() == approx([2 / 3, 2 / 3, 1, 0, 0, 1 / 3])
    assert (table["low"] <= table["value"]).all() and (table["value"] <= table["high"]).all()
    with pytest.warns(DalabWarning, match="12 checked or source"):
        assert dalab.audit(run, [folders[0], held_out]).loc["accuracy", "n"] == 15
