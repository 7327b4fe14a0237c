"""t-SNE maps of the features."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes

from dalab import analysis
from dalab.errors import DalabError, unknown
from dalab.plot.style import COLOURS, GREY, plain, styled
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


def _by_class(points: pd.DataFrame, ax: Axes) -> None:
    """True classes where they are known, and otherwise the predicted ones."""
    names = points["label"].fillna(points["best_class"])
    private = points["group"] == "target-private"
    known = sorted(names[~private].unique())
    colours = names.map(
        {name: CLASS_COLOURS[k % len(CLASS_COLOURS)] for k, name in enumerate(known)}
    )
    colours = colours.where(~private, "#CCCCCC")
    for side, rows in points.groupby("side"):
        ax.scatter(
            rows["x"],
            rows["y"],
            s=9,
            c=colours[rows.index].tolist(),
            marker=MARKERS[str(side)],
            linewidths=0,
        )
        ax.scatter([], [], s=9, c=GREY, marker=MARKERS[str(side)], label=side)
    if private.any():
        ax.scatter([], [], s=9, c="#CCCCCC", marker="^", label="target-private")
    source = points[points["side"] == "source"]
    centres = source.groupby("label")[["x", "y"]].median()
    for name in source["label"].value_counts().index[:MOST_NAMES]:
        box = {"facecolor": "white", "alpha": 0.65, "edgecolor": "none", "pad": 0.5}
        ax.text(
            centres.loc[name, "x"],
            centres.loc[name, "y"],
            plain(name, 12),
            size=10 if len(centres) <= 12 else 6,
            ha="center",
            va="center",
            bbox=box,
        )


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
    panels = (
        [ax]
        if ax
        else plt.subplots(1, len(views), figsize=(3.7 * len(views), 4), squeeze=False)[1][0]
    )
    for panel, view in zip(panels, views, strict=True):
        if view == "class":
            _by_class(points, panel)
        else:
            for name, rows in points.groupby("side" if view == "domain" else "group"):
                marker = MARKERS[rows["side"].iloc[0]]
                panel.scatter(
                    rows["x"],
                    rows["y"],
                    s=9,
                    c=COLOURS[str(name)],
                    marker=marker,
                    linewidths=0,
                    alpha=0.8,
                    label=name,
                )
        panel.set(xticks=[], yticks=[], title=f"t-SNE by {view}")
        panel.spines[:].set(visible=True, color="#DDDDDD")
        panel.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, markerscale=2)
    return panels[0]
