"""Grids with a row for each class. With many classes, only some are drawn."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm, to_rgb
from matplotlib.patches import Patch, Rectangle
from torch import Tensor

from dalab import losses
from dalab.data.names import in_order
from dalab.plot.style import BLUE, GREY, INK, RED, axes, need_labels, plain, styled
from dalab.runs.run import Run

MOST_CLASSES = 32
TILES = 10  # rows and columns of images in a panel of `answers`
TINTS = {"wrong class": RED, "rightly called unknown": BLUE, "wrongly called unknown": GREY}


@styled
def matrix(
    values: Any,
    rows: Sequence[Any] | None = None,
    columns: Sequence[Any] | None = None,
    title: str = "",
    top: float | None = None,
    ax: Axes | None = None,
    outline: Sequence[tuple[int, int]] = (),
) -> Axes:
    """A heat map from 0 to `top`. Colour follows the square root, so that small entries show.

    `outline` lists cells to draw attention to, each as (row, column).
    """
    values = np.asarray(values.detach().cpu() if isinstance(values, Tensor) else values, float)
    height, width = values.shape
    rows = range(height) if rows is None else rows
    columns = (rows if height == width else range(width)) if columns is None else columns
    side = min(7.5, 3 + 0.15 * max(height, width))
    ax, top = axes(ax, (side + 1, side)), top or values.max() or 1
    image = ax.imshow(values, norm=PowerNorm(0.5, 0, top))
    size = 9 if max(height, width) <= 15 else 7
    names = [plain(name, 18) for name in columns]
    ax.set_xticks(range(width), names, rotation=90 if max(map(len, names)) > 3 else 0, size=size)
    ax.set_yticks(range(height), [plain(name, 18) for name in rows], size=size)
    if max(height, width) <= 6:
        for (row, column), value in np.ndenumerate(values):
            ax.text(
                column,
                row,
                f"{value:.2f}",
                ha="center",
                va="center",
                color="white" if value > 0.4 * top else INK,
            )
    else:
        ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
    for row, column in outline:
        corner = (column - 0.5, row - 0.5)
        ax.add_patch(Rectangle(corner, 1, 1, fill=False, color=RED, lw=2, clip_on=False, zorder=3))
    ax.set_title(title)
    return ax


def _most_confused(confusion: np.ndarray) -> tuple[np.ndarray, str]:
    """The classes in the largest off-diagonal entries, and a note if some are left out."""
    K = len(confusion)
    if K <= MOST_CLASSES:
        return np.arange(K), ""
    off_diagonal = confusion * (1 - np.eye(K))
    involved = np.maximum(off_diagonal.max(axis=0), off_diagonal.max(axis=1))
    kept = np.sort(np.argsort(-involved, kind="stable")[:MOST_CLASSES])
    return kept, f"\nthe {MOST_CLASSES} most confused of {K:,} classes"


def class_correlation(
    run: Run | Tensor, temperature: float | None = None, ax: Axes | None = None
) -> Axes:
    """MCC's normalised matrix C̃ on the whole target (or on these logits). It needs no labels."""
    logits = run.logits("target") if isinstance(run, Run) else run.detach().cpu()
    T = temperature or (run.options.temperature if isinstance(run, Run) else 2.5)
    Y = losses.temperature_softmax(logits, T)
    C = losses.class_confusion(Y, losses.entropy_weights(losses.entropy(Y)))
    kept, note = _most_confused(C.numpy())
    names = [run.classes[k] if isinstance(run, Run) else k for k in kept]
    shown = losses.category_normalisation(C)[torch.from_numpy(kept)][:, kept]
    ax = matrix(shown, names, names, rf"Class confusion $\tilde{{C}}$ at T = {T:g}{note}", 1, ax)
    ax.set(xlabel="Class $k$", ylabel="Class $j$")
    return ax


def confusion_matrix(run: Run, ax: Axes | None = None) -> Axes:
    """True class against prediction, as shares of each row. It needs target labels."""
    need_labels(run, "A confusion matrix")
    K, labelled = len(run.classes), run.target["label"].notna().to_numpy()
    truth = run.labels("target").numpy()[labelled]
    said = np.where(run.target["rejected"], -1, run.logits("target").argmax(dim=1))[labelled]
    counts = np.zeros((K + 1, K + 1))
    np.add.at(counts, (truth, said), 1)  # −1 lands in the last row and column
    kept, note = _most_confused(counts[:K, :K])
    table = pd.DataFrame(counts, [*run.classes, "(private)"], [*run.classes, "(rejected)"])
    rows = [k for k in (*kept, K) if counts[k].any()]
    columns = [*kept, K] if run.options.threshold != "none" else list(kept)
    shares = table.div(table.sum(axis=1), axis=0).iloc[rows, columns]
    ax = matrix(shares, list(shares.index), list(shares.columns), f"True confusion{note}", 1, ax)
    ax.set(xlabel="Prediction", ylabel="True class")
    return ax


def _outcomes(run: Run) -> pd.Series:
    """What became of each target image: a key of TINTS, or "right"."""
    rows = run.target
    private, wrong = rows["group"] == "target-private", rows["prediction"] != rows["label"]
    cases = [wrong & ~rows["rejected"], rows["rejected"] & private, rows["rejected"]]
    return pd.Series(np.select(cases, list(TINTS), "right"), rows.index)


def _sample(outcomes: pd.DataFrame) -> pd.Index:
    """Rows in which each kind of outcome has its fair share, as a random few would not."""
    ordered = outcomes.sample(frac=1, random_state=0).sort_values(list(outcomes), kind="stable")
    n = min(TILES, len(ordered))
    return ordered.index[((np.arange(n) + 0.5) * len(ordered) / n).astype(int)]


def _tiles(ax: Axes, run: Run, lines: list[pd.Index], outcomes: pd.Series) -> None:
    for y, rows in enumerate(lines):
        if rows.empty:
            ax.text(TILES / 2, y + 0.5, "not in this domain", color=GREY, ha="center", va="center")
            continue
        for x, (row, picture) in enumerate(zip(rows, run.images(rows) / 255, strict=True)):
            if tint := TINTS.get(outcomes.get(row)):
                picture = picture + (1 - picture) * to_rgb(tint)
                said = "?" if run.outputs["rejected"][row] else run.outputs["prediction"][row]
                if len(said) <= 2:
                    ax.text(x + 0.95, y + 0.93, said, color="white", size=7, ha="right")
            ax.imshow(picture, extent=(x + 0.03, x + 0.97, y + 0.97, y + 0.03))
    ax.set(xlim=(0, TILES), ylim=(len(lines), 0), xticks=[], frame_on=False)
    ax.tick_params(length=0)


@styled
def answers(runs: dict[str, Run]) -> Axes:
    """Source images, then the same target images as each named run answers them, by true class."""
    first = next(iter(runs.values()))
    need_labels(first, "A grid of answers")
    names = in_order(first.outputs["label"].dropna())
    names = names[:: -(-len(names) // TILES)]
    outcomes = pd.DataFrame({name: _outcomes(run) for name, run in runs.items()})
    source = [first.source.index[first.source["label"] == name][:TILES] for name in names]
    target = [_sample(outcomes[first.target["label"] == name]) for name in names]

    size = (3 * len(runs) + 3, 0.28 * len(names) + 0.95)
    figure, panels = plt.subplots(1, len(runs) + 1, figsize=size, sharey=True)
    _tiles(panels[0], first, source, pd.Series())
    panels[0].set(title="Source\nwith labels", ylabel="True class")
    panels[0].set_yticks(np.arange(len(names)) + 0.5, [plain(name, 14) for name in names])
    for ax, (name, run) in zip(panels[1:], runs.items(), strict=True):
        _tiles(ax, run, target, outcomes[name])
        ax.set_title(f"Target, {plain(name)}\n{run.metrics['accuracy']:.0%} right")
    seen = outcomes.to_numpy()
    key = [Patch(color=tint, label=name) for name, tint in TINTS.items() if name in seen]
    key.insert(0, Patch(color="black", label="right class"))
    figure.legend(handles=key, loc="outside lower center", ncols=len(key), handlelength=1)
    return panels[0]
