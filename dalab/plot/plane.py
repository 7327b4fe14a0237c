"""What a run makes of two-dimensional data."""

import numpy as np
from matplotlib.axes import Axes

from dalab.errors import DalabError
from dalab.plot.style import GREEN, GREY, INK, PINK, SKY, axes, plain, styled
from dalab.runs.run import Run

CLASS_COLOURS = (GREEN, PINK, "#332288", "#999933", SKY)
RESOLUTION = 70


def _regions(run: Run, points: np.ndarray, ax: Axes, of_features: bool) -> None:
    """Tint the plane by the predicted class."""
    centre, reach = (points.max(axis=0) + points.min(axis=0)) / 2, 0.56 * np.ptp(points, axis=0)
    if of_features:  # a square, so that panels keep their shape while the features move
        reach = np.full(2, reach.max())
    xs, ys = np.linspace(centre - reach, centre + reach, RESOLUTION, dtype=np.float32).T
    grid = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
    if of_features:
        logits = run.predictor.model.G(run.features().new_tensor(grid)).detach().numpy()
    else:
        logits = np.stack(run.analyse(grid)["logits"].tolist())
    logits = logits.reshape(RESOLUTION, RESOLUTION, -1)
    for k in range(logits.shape[-1]):
        lead = logits[..., k] - np.delete(logits, k, axis=-1).max(axis=-1)
        if lead.max() > 0:
            colour = CLASS_COLOURS[k % len(CLASS_COLOURS)]
            ax.contourf(xs, ys, lead, [0, np.inf], colors=[colour], alpha=0.13)
        if lead.max() > 0 > lead.min():
            ax.contour(xs, ys, lead, [0], colors=[INK], linewidths=1)
    ax.set(xlim=xs[[0, -1]], ylim=ys[[0, -1]])


@styled
def decision_boundary(run: Run, ax: Axes | None = None, of_features: bool = False) -> Axes:
    """The classifier's regions over 2-D data, or over the features of a bottleneck of 2.

    Colours are true classes. The source is hollow, the target filled, and its mistakes are crosses.
    """
    if of_features and run.features().shape[1] == 2:
        points = run.features().numpy()
    elif not of_features and run.task is not None and run.config["input"] == "2 features":
        points = np.stack(run.task.examples.items)  # type: ignore[arg-type]
    else:
        raise DalabError(
            "A decision boundary needs a run with its task, on 2-D data such as moons; "
            "or of_features=True, and a run with bottleneck=2."
        )
    ax = axes(ax, (4.2, 4.2))
    _regions(run, points, ax, of_features)

    labels, in_source = run.labels().numpy(), (run.outputs["side"] == "source").to_numpy()
    colours = np.array([CLASS_COLOURS[k % len(CLASS_COLOURS)] if k >= 0 else GREY for k in labels])
    wrong = ~in_source & (labels >= 0) & (run.logits().argmax(dim=1).numpy() != labels)
    rest, (x, y) = ~in_source & ~wrong, points.T
    ax.scatter(x[in_source], y[in_source], s=14, c="none", edgecolors=colours[in_source], lw=0.6)
    ax.scatter(x[rest], y[rest], s=18, c=colours[rest], edgecolors="white", lw=0.3)
    ax.scatter(x[wrong], y[wrong], s=44, c=colours[wrong], marker="X", edgecolors="black", lw=0.6)

    for k, name in enumerate(run.classes[: len(CLASS_COLOURS)]):
        ax.plot([], "s", color=CLASS_COLOURS[k], label=plain(f"class {name}"))
    ax.plot([], "o", color=GREY, mfc="none", label="source")
    ax.plot([], "o", color=GREY, label="target")
    ax.plot([], "X", color=GREY, mec="black", markersize=8, label="target, wrong")
    ax.set(xticks=[], yticks=[], aspect="equal")
    ax.spines[:].set(visible=True, color=GREY)
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, columnspacing=0.6)
    return ax
