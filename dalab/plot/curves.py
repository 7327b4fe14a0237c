"""Lines and dots: training, calibration, the threshold, and scores over seeds."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dalab import metrics
from dalab.plot.style import (
    COLOURS,
    GREY,
    INK,
    axes,
    legend_below,
    method_colour,
    need_labels,
    plain,
    styled,
)
from dalab.runs.run import Run
from dalab.runs.tables import over_seeds

TITLES = {
    "cross_entropy": "Source cross-entropy",
    "mcc": "MCC term, μL",
    "hold": "Held to the first guess",
    "dann": "Domain loss",
    "E_D": "Alignment, $E_D$",
    "E_D_prime": "Domain similarity, $E_{D'}$",
    "target_accuracy": "Shared-class accuracy (oracle)",
    "accuracy": "Accuracy",
    "mean_class_accuracy": "Mean-class accuracy",
    "known_accuracy": "Known accuracy",
    "unknown_recall": "Unknown recall",
    "h_score": "H-score",
}


@styled
def training_curves(*runs: Run) -> Axes:
    """A panel for each term of the loss, smoothed, and for target accuracy if it was observed."""
    present = {name for run in runs for name in run.history} - {"step", "loss"}
    names = [name for name in TITLES if name in present] + sorted(present - set(TITLES))
    figure, panels = plt.subplots(
        1, len(names), figsize=(max(4.5, 2.7 * len(names)), 3), squeeze=False
    )
    lines = {}
    for ax, name in zip(panels[0], names, strict=True):
        for run in (run for run in runs if name in run.history):
            curve = run.history.set_index("step")[name].dropna()
            curve = curve.rolling(max(1, len(curve) // 30), min_periods=1, center=True).mean()
            (lines[plain(run.options.method)],) = ax.plot(
                curve, color=method_colour(run.options.method)
            )
        ax.set(title=TITLES.get(name, plain(name)), xlabel="Step")
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=len(lines))
    return panels[0, 0]


@styled
def reliability(
    run: Run, temperature: float = 1.0, side: str = "target", ax: Axes | None = None
) -> Axes:
    """Accuracy against confidence, on shared classes. A dot's area is its share of the examples."""
    if side == "target":
        need_labels(run, "A reliability diagram")
    labels = run.labels(side)
    confidence, said = (run.logits(side)[labels >= 0] / temperature).softmax(dim=1).max(dim=1)
    right = said == labels[labels >= 0]
    x, y, share = metrics.reliability(confidence.numpy(), right.numpy())
    ax = axes(ax, (3.8, 3.8))
    ax.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    ax.plot(x, y, color=COLOURS[side], linewidth=1)
    ax.scatter(x, y, s=8 + 500 * share, color=COLOURS[side], zorder=3, clip_on=False)
    error = metrics.calibration_error(confidence.numpy(), right.numpy())
    title = f"{side.title()}, T = {temperature:g}: calibration error {error:.2f}"
    ax.set(xlim=(0, 1.04), ylim=(0, 1.06), xlabel="Confidence", ylabel="Accuracy", title=title)
    return ax


@styled
def threshold_sweep(run: Run, score: str = "weight", ax: Axes | None = None) -> Axes:
    """What rejecting below each threshold would score. It reads target labels, so it is an oracle.

    `score` is a column of `run.outputs`: "weight" (w_t), "familiarity" or "confidence".
    """
    need_labels(run, "The threshold sweep")
    values = run.target[score].to_numpy()
    labelled = run.target["label"].notna().to_numpy()
    labels, said = run.labels("target").numpy(), run.logits("target").argmax(dim=1).numpy()
    thresholds = np.linspace(values.min(), values.max(), 60)
    rows = [
        metrics.evaluate(labels[labelled], np.where(values < t, metrics.UNKNOWN, said)[labelled])
        for t in thresholds
    ]
    table = 100 * pd.DataFrame(rows, dtype=float).dropna(axis=1)
    looks = {
        "known_accuracy": (COLOURS["target-shared"], "-"),
        "unknown_recall": (COLOURS["target-private"], "-"),
        "mean_class_accuracy": (GREY, "--"),
        "h_score": (INK, "-"),
    }
    ax = axes(ax, (6, 3.8))
    for name, (colour, dashes) in looks.items():
        if name in table:
            ax.plot(thresholds, table[name], dashes, color=colour, label=TITLES[name])
    if (used := threshold_on(run, score)) is not None:
        ax.axvline(used, color=INK, linestyle=":", label="This run's threshold")
    name = "$w_0$, on $w_t$" if score == "weight" else f"on {score}"
    ax.set(xlabel=f"Threshold {name}", ylabel="Percent (oracle)", ylim=(0, 102))
    legend_below(ax, 3)
    return ax


def threshold_on(run: Run, score: str) -> float | None:
    """Where the run cuts this score, if it does."""
    by_w_t = run.target["familiarity"].equals(run.target["weight"])
    if run.config["format"] == 1:
        is_cut = score == ("familiarity" if run.options.threshold == "auto" else "weight")
    else:
        is_cut = score == "familiarity" or (score == "weight" and by_w_t)
    cut = float(run.predictor.cut)
    return cut if is_cut and np.isfinite(cut) else None


@styled
def scores(
    results: pd.DataFrame,
    value: str = "accuracy",
    by: str | Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A dot for each seed and a bar for their mean, from `dalab.compare` or a sweep's results."""
    each_seed, by = over_seeds(results, by, [value])
    groups: Any = each_seed.groupby(by, sort=False, dropna=False)
    ax = axes(ax, (6, 1.1 + 0.32 * len(groups)))
    names = []
    for position, (key, rows) in enumerate(groups):
        colour = method_colour(next((part for part in key if method_colour(part) != INK), ""))
        ax.scatter(rows[value], [position] * len(rows), color=colour, alpha=0.6, s=28, linewidths=0)
        ax.vlines(rows[value].mean(), position - 0.3, position + 0.3, color=colour, linewidth=2.2)
        names.append(plain(", ".join(map(str, key)), 48))
    ax.set_yticks(range(len(names)), names)
    ax.set(
        ylim=(len(names) - 0.4, -0.6),
        xlabel=f"{TITLES.get(value, plain(value))} (%): seeds and their mean",
    )
    ax.grid(axis="both", color="#EEEEEE")
    ax.set_axisbelow(True)
    return ax
