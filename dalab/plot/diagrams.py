"""Each method's networks and losses, with where gradients flow, are reversed, and stop."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import FancyBboxPatch

from dalab.errors import unknown
from dalab.plot.style import BLUE, GREEN, GREY, INK, ORANGE, RED, styled

type Point = tuple[float, float]  # in inches

ROUNDED = "round,pad=0,rounding_size=0.08"
NETWORK = {"facecolor": "#E4E4EC", "edgecolor": INK, "linewidth": 1.4}
STEP = {"facecolor": "white", "edgecolor": GREY}
LOSS = {"facecolor": to_rgba(GREEN, 0.14), "edgecolor": GREEN, "linewidth": 1.4}
REVERSAL: dict[str, Any] = {"facecolor": to_rgba(RED, 0.12), "edgecolor": RED, "linewidth": 1.4}
FLOWS: dict[str, Any] = {"color": GREEN, "linestyle": (0, (3, 1.5)), "linewidth": 1.4}
REVERSED: dict[str, Any] = {"color": RED, "linestyle": (0, (1, 1)), "linewidth": 2.2}
STOP: dict[str, Any] = {"color": RED, "marker": "X", "markersize": 11, "mec": "white", "ls": ""}


def _box(
    ax: Axes,
    across: tuple[float, float],
    y: float,
    name: str,
    note: str,
    look: dict[str, Any],
    height: float = 0.7,
) -> None:
    left, right = across
    ax.add_patch(FancyBboxPatch((left, y - height / 2), right - left, height, ROUNDED, **look))
    x, size = (left + right) / 2, 15 if look is NETWORK else 11.5
    ax.text(x, y + 0.1, name, ha="center", va="center", size=size)
    ax.text(x, y - 0.13, note, ha="center", va="top", size=8.5, color="#444444")


def _arrow(ax: Axes, points: np.ndarray, **line: Any) -> None:
    direction = np.sign(points[-1] - points[-2])
    tip, base = points[-1], points[-1] - 0.1 * direction
    wing = 0.045 * direction[::-1]
    ax.plot(*np.vstack([points[:-1], base]).T, **line)
    ax.fill(*np.array([tip, base + wing, base - wing]).T, color=line["color"], linewidth=0)


def _link(
    ax: Axes, *points: Point, colour: str = INK, gradient: dict[str, Any] = FLOWS, label: str = ""
) -> None:
    """A forward arrow, with the gradient that returns beneath it or the mark that stops it."""
    path = np.array(points)
    _arrow(ax, path, color=colour, linewidth=1.6)
    if gradient is STOP:
        ax.plot(*(path[-2] + path[-1]) / 2, **STOP)
    elif gradient:
        _arrow(ax, path[::-1] - (0, 0.14), **gradient)
    x, y = (path[0] + path[1]) / 2 if len(path) == 2 else (path[1] + path[2]) / 2
    ax.text(x, y + 0.06, label, ha="center", va="bottom", size=9.5)


def _extractor(ax: Axes, top: float, bottom: float) -> None:
    """F, tall enough to reach from the top row to the bottom one, and the two domains."""
    middle = (top + bottom) / 2
    for y, name, note, colour in [
        (middle + 0.55, "$x_s$", "source", BLUE),
        (middle - 0.55, "$x_t$", "target", ORANGE),
    ]:
        look = {"facecolor": to_rgba(colour, 0.18), "edgecolor": colour, "linewidth": 1.4}
        _box(ax, (0.05, 0.7), y, name, note, look)
        _link(ax, (0.7, y), (1.1, y), colour=colour, gradient={})
    _box(ax, (1.1, 1.9), middle, "$F$", "feature\nextractor", NETWORK, top - bottom + 0.7)


def _mcc(ax: Axes) -> None:
    source, target, weights = 2.75, 1.65, 0.45
    _extractor(ax, source, target)
    _box(ax, (2.4, 3.2), (source + target) / 2, "$G$", "classifier", NETWORK, 1.8)
    _link(ax, (1.9, source), (2.4, source), colour=BLUE)
    _link(ax, (3.2, source), (8.35, source), colour=BLUE, label="source logits")
    _box(ax, (8.35, 9.55), source, "$E_G$", "cross-entropy", LOSS)
    _box(ax, (3.7, 4.9), target, "$Y$", "softmax$(Z / T)$", STEP)
    _box(ax, (5.35, 6.55), target, r"$C = Y^\top W Y$", "class confusion", STEP)
    _box(ax, (7.0, 7.9), target, r"$\tilde{C}$", "normalised", STEP)
    _box(ax, (8.35, 9.55), target, r"$\mu L$", "off-diagonal", LOSS)
    for left, right in [(1.9, 2.4), (3.2, 3.7), (4.9, 5.35), (6.55, 7.0), (7.9, 8.35)]:
        _link(ax, (left, target), (right, target), colour=ORANGE, label="$Z$" * (left == 3.2))
    _box(ax, (3.7, 4.9), weights, "$H$", "entropy", STEP)
    _box(ax, (5.35, 6.55), weights, "$W$", "example weights", STEP)
    _link(ax, (4.3, target - 0.35), (4.3, weights + 0.35), colour=ORANGE, gradient={})
    _link(ax, (4.9, weights), (5.35, weights), colour=ORANGE, gradient={})
    _link(ax, (5.95, weights + 0.35), (5.95, target - 0.35), colour=ORANGE, gradient=STOP)
    ax.set(xlim=(0, 9.6), ylim=(0, 3.2))


def _adversarial(ax: Axes, top: float, middle: float, loss: str) -> None:
    """The two rows that DANN and UAN share: the classifier's and the adversary's."""
    _link(ax, (1.9, top), (4.3, top), label="features")
    _box(ax, (4.3, 5.5), top, "$G$", "classifier", NETWORK)
    _link(ax, (5.5, top), (6.2, top), colour=BLUE, label="source")
    _box(ax, (6.2, 7.5), top, "$E_G$", "cross-entropy", LOSS)
    _link(ax, (1.9, middle + 0.12), (4.3, middle + 0.12), gradient={}, label="features, unchanged")
    back = middle - 0.2  # the reversal acts on the way back only
    _arrow(ax, np.array([(4.3, back), (3.55, back)]), **FLOWS)
    ax.add_patch(FancyBboxPatch((2.65, back - 0.17), 0.9, 0.34, ROUNDED, **REVERSAL))
    ax.text(3.1, back, r"$\times\,(-\lambda)$", ha="center", va="center", size=11.5)
    _arrow(ax, np.array([(2.65, back), (1.9, back)]), **REVERSED)
    _box(ax, (4.3, 5.5), middle, "$D$", "adversary", NETWORK)
    _link(ax, (5.5, middle), (6.2, middle), label="both")
    _box(ax, (6.2, 7.5), middle, "$E_D$", loss, LOSS)


def _dann(ax: Axes) -> None:
    _extractor(ax, 1.55, 0.45)
    _adversarial(ax, 1.55, 0.45, "domain loss")
    ax.set(xlim=(0, 7.55), ylim=(0, 2.0))


def _uan(ax: Axes) -> None:
    top, middle, bottom = 2.9, 1.85, 0.8
    _extractor(ax, top, bottom)
    _adversarial(ax, top, middle, "weighted loss")
    _link(ax, (1.9, bottom), (4.3, bottom), gradient={})
    ax.text(2.3, bottom + 0.06, "features", ha="center", va="bottom", size=9.5)
    _arrow(ax, np.array([(4.3, bottom - 0.14), (3.3, bottom - 0.14)]), **FLOWS)
    ax.plot(3.2, bottom, **STOP)
    _box(ax, (4.3, 5.5), bottom, "$D'$", "similarity", NETWORK)
    _link(ax, (5.5, bottom), (6.2, bottom), label="both")
    _box(ax, (6.2, 7.5), bottom, "$E_{D'}$", "domain loss", LOSS)
    _box(ax, (8.1, 9.55), middle, "$w_s,\\ w_t$", r"$\pm\,(H / \log K - d')$", STEP)
    for y, out, label in [(top, 1, "entropy $H$"), (bottom, -1, "$d'$")]:
        around = y + 0.65 * out
        path = [(4.9, y + 0.35 * out), (4.9, around), (8.82, around), (8.82, middle + 0.35 * out)]
        _link(ax, *path, gradient={}, label=label)
    _link(ax, (8.1, middle), (7.5, middle), gradient=STOP)
    ax.set(xlim=(0, 9.6), ylim=(0.05, 3.85))


_DIAGRAMS = {
    "mcc": (_mcc, [("gradient stops", STOP)]),
    "dann": (_dann, [("reversed gradient", REVERSED)]),
    "uan": (_uan, [("reversed gradient", REVERSED), ("gradient stops", STOP)]),
}


@styled
def architecture(method: str) -> Axes:
    """One training step of "mcc", "dann" or "uan": values go forward, gradients come back."""
    if method not in _DIAGRAMS:
        raise unknown("method to draw:", method, _DIAGRAMS)
    draw, marks = _DIAGRAMS[method]
    figure, ax = plt.subplots()
    draw(ax)
    key: list[tuple[str, dict[str, Any]]] = [
        ("forward", {"color": INK}),
        ("gradient", FLOWS),
        *marks,
    ]
    ax.legend(
        handles=[Line2D([], [], label=text, **look) for text, look in key],
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=len(key),
    )
    ax.set_aspect("equal")
    ax.set_axis_off()
    figure.set_size_inches(min(9, ax.get_xlim()[1] + 0.1), np.ptp(ax.get_ylim()) + 0.45)
    return ax
