"""Histograms of a score by group, MCC's weights, and how predictions spread over classes."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from torch import Tensor

from dalab import losses
from dalab.plot.curves import threshold_on
from dalab.plot.style import COLOURS, GREY, INK, axes, legend_below, method_colour, plain, styled
from dalab.runs.run import Run

BINS = 40
TALLEST = 0.74  # of the distance between two rows
FROM_0_TO_1 = ("domain_similarity", "entropy")


@styled
def histogram(rows: pd.DataFrame, column: str, label: str = "", ax: Axes | None = None) -> Axes:
    """One column of `run.outputs`: a row for each group, scaled to its own tallest bar."""
    groups = [group for group in reversed(COLOURS) if (rows["group"] == group).any()]
    ax = axes(ax, (6, 1.2 + 0.65 * len(groups)))
    bins = np.histogram_bin_edges(rows[column], BINS, (0, 1) if column in FROM_0_TO_1 else None)
    for floor, group in enumerate(groups):
        values, colour = rows.loc[rows["group"] == group, column], COLOURS[group]
        counts, mean = np.histogram(values.clip(bins[0], bins[-1]), bins)[0], values.mean()
        heights = floor + TALLEST * counts / counts.max()
        ax.stairs(heights, bins, baseline=floor, fill=True, color=colour, alpha=0.85)
        ax.hlines(floor, bins[0], bins[-1], color=colour, linewidth=0.8)
        ax.vlines(mean, floor, floor + TALLEST + 0.02, color=INK, linewidth=1.2)
        place = (mean - bins[0]) / (bins[-1] - bins[0])
        align = "left" if place < 0.12 else "right" if place > 0.88 else "center"
        top, backing = floor + TALLEST + 0.04, {"color": "white", "pad": 0}
        ax.text(mean, top, f"mean {mean:.2f}", ha=align, va="bottom", size=8, bbox=backing)
    names = [group.replace("-", "-\n") for group in groups]
    ax.set_yticks(np.arange(len(groups)) + TALLEST / 2, names)
    ax.set(xlabel=label or column, ylim=(-0.05, len(groups) + 0.05))
    ax.use_sticky_edges = False
    ax.margins(x=0.02)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    return ax


def domain_similarity(run: Run, ax: Axes | None = None) -> Axes:
    """d′ by group. UAN expects it to fall from source-private to target-private."""
    return histogram(
        run.outputs, "domain_similarity", "Domain similarity $d'$ (1: like the source)", ax
    )


def entropy(run: Run, ax: Axes | None = None) -> Axes:
    """Normalised entropy by group. UAN expects it to rise from source-private to target-private."""
    return histogram(run.outputs, "entropy", r"Entropy $H(\hat{y}) / \log K$", ax)


@styled
def _with_threshold(run: Run, column: str, label: str, ax: Axes | None) -> Axes:
    ax = histogram(run.target, column, label, ax)
    if (threshold := threshold_on(run, column)) is not None:
        ax.axvline(threshold, color=INK, linestyle=":")
        for mean in ax.texts:  # a label near the line moves aside
            if abs(gap := mean.get_position()[0] - threshold) < 0.1 * np.ptp(ax.get_xlim()):
                mean.set_horizontalalignment("left" if gap > 0 else "right")
        ax.text(threshold, 1, "← rejected ", ha="right", size=9, transform=ax.get_xaxis_transform())
    return ax


@styled
def transferability(run: Run) -> Axes:
    """UAN's raw weights by group. Shared examples should get the larger weight on both sides."""
    _, (left, right) = plt.subplots(1, 2, figsize=(9, 2.7))
    _with_threshold(run, "weight", "Target weight $w_t$", right)
    return histogram(run.source, "weight", "Source weight $w_s$", left)


def familiarity(run: Run, ax: Axes | None = None) -> Axes:
    """The score that the threshold cuts, for the target: `auto`'s own, or else w_t."""
    return _with_threshold(run, "familiarity", "Familiarity", ax)


@styled
def entropy_weights(
    run: Run | Tensor, temperature: float | None = None, ax: Axes | None = None
) -> Axes:
    """MCC's weights on the target (or on these logits), with right and wrong predictions apart."""
    logits = run.logits("target") if isinstance(run, Run) else run.detach().cpu()
    T = temperature or (run.options.temperature if isinstance(run, Run) else 2.5)
    W = losses.entropy_weights(losses.entropy(losses.temperature_softmax(logits, T))).numpy()
    parts = {"target": (W, COLOURS["target"])}
    if isinstance(run, Run) and run.target["label"].notna().all():
        right = (logits.argmax(dim=1) == run.labels("target")).numpy()
        parts = {
            "predicted rightly": (W[right], COLOURS["target"]),
            "predicted wrongly": (W[~right], GREY),
        }
    ax = axes(ax, (6, 3.6))
    values, colours = zip(*parts.values(), strict=True)
    ax.hist(values, bins=30, stacked=True, color=colours, label=list(parts))
    ax.set(xlabel=f"Weight $W_{{ii}}$ at T = {T:g}", ylabel="Target examples")
    legend_below(ax)
    return ax


@styled
def class_shares(*runs: Run, most: int = 32, ax: Axes | None = None) -> Axes:
    """How many target examples each run gives to each answer: the commonest, if there are many."""
    counts = pd.concat([run.target["prediction"].value_counts() for run in runs], axis=1)
    answers = [*runs[0].classes, *counts.index.difference(runs[0].classes)]
    counts = counts.reindex(answers).fillna(0)
    shown = counts[counts.sum(axis=1).rank(ascending=False, method="first") <= most]
    ax, width = axes(ax, (min(10, 4 + 0.2 * len(shown)), 3.6)), 0.8 / len(runs)
    for number, run in enumerate(runs):
        x = np.arange(len(shown)) + (number + 0.5) * width - 0.4
        name = run.options.method
        ax.bar(x, shown.iloc[:, number], width, color=method_colour(name), label=plain(name))
    names = [plain(name, 18) for name in shown.index]
    ax.set_xticks(range(len(shown)), names, rotation=90 if sum(map(len, names)) > 40 else 0)
    cut = f" (the {len(shown)} commonest of {len(counts):,})" if len(shown) < len(counts) else ""
    ax.set(xlabel=f"Prediction{cut}", ylabel="Target examples")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=len(runs))
    return ax
