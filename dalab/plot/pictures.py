"""The images behind the numbers."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

from dalab.data.tasks import Task
from dalab.plot.style import GREY, plain, styled
from dalab.run import Run

MOST_STRIPS = 15


@styled
def images(
    owner: Run | Task,
    strips: Mapping[str, Iterable[int]],
    caption: Callable[[int], Any] | None = None,
    most: int = 10,
) -> Axes:
    """A titled strip of images for each list of rows of `run.outputs` (or `task.examples`).

    `caption` gives the text under a row's image. For a run it defaults to the prediction.
    """
    if caption is None:
        names = owner.outputs["prediction"] if isinstance(owner, Run) else owner.examples.labels
        caption = lambda row: names[row] or ""  # noqa: E731
    shown = {title: list(rows)[:most] for title, rows in list(strips.items())[:MOST_STRIPS]}
    shown = shown or {"": []}
    _, panels = plt.subplots(len(shown), 1, figsize=(0.9 * most, 1.45 * len(shown)), squeeze=False)
    for ax, (title, rows) in zip(panels[:, 0], shown.items(), strict=True):
        for place, picture in enumerate(owner.images(rows) if rows else []):
            ax.imshow(picture, extent=(place, place + 0.94, 0, 0.94), interpolation="nearest")
        if not rows:
            ax.text(0, 0.5, "(none)", color=GREY)
        texts = [
            "\n".join(plain(line, 13) for line in str(caption(row)).split("\n")) for row in rows
        ]
        ax.set_xticks([place + 0.47 for place in range(len(rows))], texts, size=7)
        ax.set(xlim=(0, most), ylim=(0, 0.94), yticks=[], aspect="equal", frame_on=False)
        ax.tick_params(length=0)
        ax.set_title(plain(title, 90), loc="left")
    return panels[0, 0]
