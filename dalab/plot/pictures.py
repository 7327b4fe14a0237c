"""The images behind the numbers."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

from dalab.data.tasks import Task
from dalab.plot.style import GREY, plain, styled
from dalab.runs.run import Run

MOST_STRIPS = 15
SHEET = (10, 5)  # rows and columns of images on a contact sheet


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


@styled
def contact_sheet(run: Run, rows: Iterable[int], first: int = 1, columns: int = SHEET[1]) -> Axes:
    """Numbered images with their file names, to label from. Answers would sway the eye."""
    rows = list(rows)
    lines = max(1, -(-len(rows) // columns))
    ax = plt.subplots(figsize=(9, 9.9 / columns * lines))[1]  # one Axes draws far faster than fifty
    for place, (row, picture) in enumerate(
        zip(rows, run.images(rows, 256) if rows else [], strict=True)
    ):
        x, y = place % columns, 1.1 * (place // columns)
        ax.imshow(picture, extent=(x, x + 0.94, y + 0.94, y))
        name, room = Path(run.outputs["path"][row]).name, 120 // columns
        name = name if len(name) <= room else "…" + name[1 - room :]  # names differ at their ends
        ax.text(x, y - 0.02, f"{first + place}: {plain(name, room)}", size=8 if columns < 7 else 6)
    ax.set(xlim=(0, columns), ylim=(1.1 * lines - 0.14, -0.14))
    ax.set_axis_off()
    return ax


def save_contact_sheets(run: Run, rows: Iterable[int], file: Path) -> None:
    """Fifty images to a sheet. Later sheets are numbered: audit.png, audit-2.png and so on."""
    rows, size = list(rows), SHEET[0] * SHEET[1]
    for page, start in enumerate(range(0, len(rows), size), start=1):
        contact_sheet(run, rows[start : start + size], start + 1)
        plt.savefig(file if page == 1 else file.with_stem(f"{file.stem}-{page}"), dpi=150)
        plt.close()
