"""What a run makes of two-dimensional data."""

import numpy as np
from matplotlib.axes import Axes

from dalab.errors import DalabError
from dalab.plot.style import COLOURS, GREY, INK, axes, plain, styled
from dalab.runs.run import Run


@styled
def decision_boundary(run: Run, ax: Axes | None = None) -> Axes:
    """The classifier's regions over two-dimensional data. Markers show the true classes."""
    if run.task is None or run.config["input"] != "2 features":
        raise DalabError(
            "A decision boundary needs a run with its task, on 2-D data such as moons."
        )
    points = np.stack(run.task.examples.items)  # type: ignore[arg-type]
    margin = 0.12 * np.ptp(points, axis=0)
    xs, ys = np.linspace(points.min(axis=0) - margin, points.max(axis=0) + margin, 70).T
    grid = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
    logits = np.stack(run.analyse(grid)["logits"].tolist()).reshape(70, 70, -1)
    ax = axes(ax, (4.2, 3.8))
    for k in range(1, logits.shape[-1]):
        lead = logits[..., k] - np.delete(logits, k, axis=-1).max(axis=-1)
        if lead.max() > 0 > lead.min():
            ax.contourf(xs, ys, lead, [0, np.inf], colors=[GREY], alpha=0.2)
            ax.contour(xs, ys, lead, [0], colors=[INK], linewidths=1.2)
    for (side, label), rows in run.outputs.fillna({"label": "?"}).groupby(["side", "label"]):
        marker = "ox+sd"[run.classes.index(label) % 5] if label in run.classes else "."
        ax.scatter(
            points[rows.index, 0],
            points[rows.index, 1],
            s=10,
            c=COLOURS[str(side)],
            marker=marker,
            linewidths=0.8,
            alpha=0.7,
            label=plain(f"{side}, class {label}"),
        )
    ax.set(xlabel="$x_1$", ylabel="$x_2$", xticks=[], yticks=[], aspect="equal")
    ax.legend(
        loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=2, columnspacing=0.6, handletextpad=0
    )
    return ax
