"""Class-by-class matrices. With many classes, only the most confused ones are drawn."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from torch import Tensor

from dalab import losses
from dalab.plot.style import INK, axes, need_labels, plain, styled
from dalab.runs.run import Run

MOST_CLASSES = 32


@styled
def matrix(
    values: Any,
    rows: Sequence[Any] | None = None,
    columns: Sequence[Any] | None = None,
    title: str = "",
    top: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A heat map from 0 to `top`. Colour follows the square root, so that small entries show."""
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
