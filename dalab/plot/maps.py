"""t-SNE maps of the features."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dalab import analysis
from dalab.errors import DalabError, unknown
from dalab.plot.style import COLOURS, GREY, INK, plain, styled
from dalab.runs.run import Run

VIEWS = ("domain", "class", "group")
MARKERS = {"source": "o", "target": "^"}
# Paul Tol's muted colours. Names are written on the map, so colour only has to separate neighbours.
CLASS_COLOURS = [
    "#332288",
    "#88CCEE",
    "#44AA99",
    "#117733",
    "#999933",
    "#DDCC77",
    "#CC6677",
    "#882255",
    "#AA4499",
    "#555555",
]
MOST_NAMES = 32


def _scatter(ax: Axes, rows: pd.DataFrame, colours: Any, size: float, label: str = "") -> None:
    """The source as discs, and the target as triangles whose dark edge shows against them."""
    side = rows["side"].iloc[0]
    edge = "white" if side == "source" else INK
    look: dict[str, Any] = {
        "marker": MARKERS[side],
        "edgecolors": edge,
        "linewidths": 0.3,
        "label": label,
    }
    ax.scatter(rows["x"], rows["y"], s=size, c=colours, **look)


def _name_classes(points: pd.DataFrame, colours: dict[str, str], ax: Axes) -> None:
    """Write each source class's name in free space near its cluster, and join the two by a line."""
    xy = points[["x", "y"]].to_numpy()
    low, span = xy.min(axis=0), np.ptp(xy, axis=0) + 1e-9
    taken = (xy - low) / span
    steps = np.linspace(-0.06, 1.06, 40)
    spots = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    is_source = points["side"] == "source"
    names = points.loc[is_source, "label"].value_counts().index[:MOST_NAMES]
    for name in names:
        own = taken[: len(points)][is_source & (points["label"] == name)]
        centre = own[np.linalg.norm(own - np.median(own, axis=0), axis=1).argmin()]
        text, size = plain(name, 12), 10 if len(names) <= 12 else 6.5
        half = size * np.array([0.002 + 0.0014 * len(text), 0.0045])  # the text's, with a margin
        room = (np.abs(spots[:, None] - taken) / half).max(axis=2).min(axis=1).clip(max=1.2)
        room[np.abs(spots[:, 0] - 0.5) + half[0] > 0.6] = 0  # it would cross the frame
        spot = spots[(room - 2 * np.linalg.norm(spots - centre, axis=1)).argmax()]
        outline = [(across, up) for across in np.linspace(-1, 1, 5) for up in (-0.8, 0.8)]
        taken = np.vstack([taken, spot + half * outline])
        box = {"boxstyle": "round,pad=0.18", "facecolor": "white", "edgecolor": colours[name]}
        line = {"arrowstyle": "-", "color": INK, "linewidth": 0.5, "shrinkA": 0, "shrinkB": 0}
        look: dict[str, Any] = {
            "size": size,
            "ha": "center",
            "va": "center",
            "bbox": box,
            "arrowprops": line,
        }
        ax.annotate(text, low + span * centre, low + span * spot, **look).set_in_layout(False)


def _by_class(points: pd.DataFrame, size: float, ax: Axes) -> None:
    """True classes where they are known, and otherwise the predicted ones."""
    names = points["label"].fillna(points["best_class"])
    private = points["group"] == "target-private"
    colours = dict(zip(sorted(names[~private].unique()), cycle(CLASS_COLOURS), strict=False))
    for side, rows in points.groupby("side"):
        _scatter(ax, rows, names.map(colours).where(~private, "white")[rows.index].tolist(), size)
        ax.scatter([], [], s=size, c=GREY, marker=MARKERS[str(side)], linewidths=0, label=side)
    if private.any():
        ax.scatter([], [], size, "white", marker="^", ec=INK, lw=0.3, label="target-private")
    _name_classes(points, colours, ax)


@styled
def tsne(run: Run | pd.DataFrame, by: str | Sequence[str] = VIEWS, ax: Axes | None = None) -> Axes:
    """t-SNE of a run's features, coloured by "domain", "class" or "group": a panel for each.

    To draw one map several times, compute it once with `dalab.analysis.tsne` and pass that.
    """
    views = [by] if isinstance(by, str) else list(by)
    for view in views:
        if view not in VIEWS:
            raise unknown("view", view, VIEWS)
    if ax is not None and len(views) > 1:
        raise DalabError("One ax holds one view: pass by='domain', 'class' or 'group' with it.")
    points = analysis.tsne(run) if isinstance(run, Run) else run
    shape = (4.6, 4.8) if len(views) == 1 else (3 * len(views), 3.6)
    panels = [ax] if ax else plt.subplots(1, len(views), figsize=shape, squeeze=False)[1][0]
    for panel, view in zip(panels, views, strict=True):
        inches = panel.bbox.width / panel.figure.dpi
        size = float(np.clip(150 * inches / len(points) ** 0.5, 14, 36))
        if view == "class":
            _by_class(points, size, panel)
        else:
            for name, rows in points.groupby("side" if view == "domain" else "group"):
                _scatter(panel, rows, COLOURS[str(name)], size, str(name))
        panel.set(xticks=[], yticks=[], title=f"t-SNE by {view}")
        panel.margins(0.1)
        panel.spines[:].set(visible=True, color="#DDDDDD")
        tight = {"columnspacing": 0.6, "handletextpad": 0, "markerscale": 1.5}
        panel.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, **tight)
    return panels[0]
