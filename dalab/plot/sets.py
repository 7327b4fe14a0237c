"""The two label sets, drawn as overlapping outlines around their classes."""

import math
from collections.abc import Sequence

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import FancyBboxPatch

from dalab.data import splits
from dalab.data.tasks import Task
from dalab.errors import DalabError
from dalab.plot.style import COLOURS, INK, plain, styled

MOST_NAMES = 12  # in each of the three regions
ROW, MARGIN = 0.36, 0.14  # inches, like every length here
SETTINGS = {
    "closed": "Closed set",
    "partial": "Partial",
    "open": "Open set",
    "universal": "Open-partial",
}


def _outline(ax: Axes, left: float, right: float, bottom: float, top: float, side: str) -> None:
    colour = COLOURS[side]
    ax.add_patch(
        FancyBboxPatch(
            (left, bottom),
            right - left,
            top - bottom,
            boxstyle="round,pad=0,rounding_size=0.18",
            facecolor=to_rgba(colour, 0.08),
            edgecolor=colour,
            linewidth=1.8,
        )
    )
    if side == "source":
        ax.text(left + MARGIN, top - 0.17, r"Source $\mathcal{C}_s$", ha="left", va="center")
    else:
        ax.text(right - MARGIN, bottom + 0.15, r"Target $\mathcal{C}_t$", ha="right", va="center")


def _shortened(names: Sequence[str]) -> list[str]:
    if len(names) > MOST_NAMES:
        names = [*names[: MOST_NAMES - 1], f"{len(names) - MOST_NAMES + 1:,} more"]
    return [plain(name, 15) for name in names]


def _regions(ax: Axes, classes: Sequence[Sequence[str]], width: float) -> float:
    """Draw the source-private, shared and target-private classes. Returns the height used."""
    regions = [_shortened(names) for names in classes]
    longest = max(len(name) for names in regions for name in names)
    pitch = 0.38 if longest <= 2 else 0.25 + 0.072 * longest
    rows = 2 if longest <= 2 else math.ceil(max(map(len, regions)) / 2)
    columns = [math.ceil(len(names) / rows) for names in regions]
    edges = [0.0]
    for n in columns:
        edges.append(edges[-1] + (max(n * pitch, 0.75) + 2 * MARGIN if n else MARGIN / 2))
    colours = [COLOURS[key] for key in ("source-private", "shared", "target-private")]
    for names, n, left, right, colour in zip(
        regions, columns, edges, edges[1:], colours, strict=False
    ):
        for place, name in enumerate(names):
            row, column = divmod(place, n)
            ax.text(
                (left + right) / 2 + (column - (n - 1) / 2) * pitch,
                -(row + 0.5) * ROW,
                name,
                ha="center",
                va="center",
                size=10 if longest <= 2 else 8.5,
                color=INK if colour == colours[0] else "white",
                bbox={"boxstyle": "round,pad=0.35", "facecolor": colour, "linewidth": 0},
            )
    bottom = -rows * ROW
    _outline(ax, edges[0], edges[2], bottom - 0.06, 0.4, "source")
    _outline(ax, edges[1], edges[3], bottom - 0.4, 0.06, "target")
    spare = max(width - edges[3], 0.1) / 2
    ax.set(xlim=(-spare, edges[3] + spare), ylim=(bottom - 0.45, 0.45), aspect="equal")
    ax.set_anchor("S")  # any spare height goes above, where the title needs it
    ax.set_axis_off()
    return 0.9 - bottom


def _draw(ax: Axes, source: Sequence[str], target: Sequence[str], width: float) -> float:
    Cs, Ct = set(source), set(target)
    setting = SETTINGS[splits.setting_of(Cs, Ct)]
    ax.set_title(
        f"{setting}:  ξ = {len(Cs & Ct)} / {len(Cs | Ct)} = {splits.commonness(Cs, Ct):.2f}"
    )
    regions = [
        [name for name in source if name not in Ct],
        [name for name in source if name in Ct],
        [name for name in target if name not in Cs],
    ]
    return _regions(ax, regions, width)


@styled
def label_sets(task: Task | None = None) -> Axes:
    """A task's label sets and their commonness ξ. With no task, the four settings on the digits."""
    if task is None:
        figure, panels = plt.subplots(2, 2, figsize=(7.6, 4.7))
        digits, ax = list("0123456789"), panels[0, 0]
        for panel, setting in zip(panels.flat, SETTINGS, strict=True):
            _draw(panel, *splits.standard_split(digits, setting), width=3.6)
    else:
        if not task.target_classes:
            raise DalabError("The label sets cannot be drawn, since this target has no labels.")
        figure, ax = plt.subplots()
        height = _draw(ax, task.classes, task.target_classes, width=5)
        left, right = ax.get_xlim()
        figure.set_size_inches(right - left + 0.1, height + 0.8)
    key = ("source-private", "shared", "target-private")
    handles = [FancyBboxPatch((0, 0), 1, 1, color=COLOURS[name], label=name) for name in key]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, handlelength=1)
    return ax
