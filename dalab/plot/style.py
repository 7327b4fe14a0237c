"""One look for every figure, from Okabe and Ito's colour-blind-safe palette."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import matplotlib.pyplot as plt
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.font_manager import get_font_names

from dalab.errors import DalabError
from dalab.runs.run import Run

BLUE, ORANGE, GREEN, RED, SKY, PINK = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#56B4E9",
    "#CC79A7",
)
GREY, INK = "#8C8C8C", "#222222"

# The source is blue and the target orange, everywhere. Private classes take neighbouring hues.
COLOURS = {
    "source-private": SKY,
    "source-shared": BLUE,
    "source": BLUE,
    "target": ORANGE,
    "target-shared": ORANGE,
    "target-private": "#A33B00",
    "shared": GREEN,
}
_METHOD_COLOURS = {
    "source_only": GREY,
    "mcc": GREEN,
    "dann": "#882255",
    "uan": PINK,
    "mcc+uan": "#999933",
    "auto": "#332288",
}

# matplotlib's own font has no Chinese, Japanese or Korean, which users' class names may be in.
_WIDE_FONTS = {"Noto Sans CJK JP", "Hiragino Sans", "Microsoft YaHei", "Malgun Gothic"}

STYLE: dict[Any, Any] = {
    "font.family": ["DejaVu Sans", *sorted(_WIDE_FONTS.intersection(get_font_names()))],
    "figure.figsize": (6.0, 3.4),
    "figure.dpi": 90,
    "figure.constrained_layout.use": True,
    "font.size": 10,
    "axes.titlesize": 10.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=[INK, GREEN, PINK, "#332288", GREY, "#999933"]),
    "image.cmap": "Purples",
    "legend.frameon": False,
    "legend.fontsize": 9,
}


def method_colour(name: str) -> str:
    """A method's colour, which a label such as "uan, λ = 1" shares."""
    return _METHOD_COLOURS.get(
        str(name).partition(",")[0].replace("source only", "source_only"), INK
    )


def styled[**P](draw: Callable[P, Axes]) -> Callable[P, Axes]:
    """Draw in our style without changing the user's own settings."""

    @wraps(draw)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Axes:
        # Start the backend first. Jupyter's turns on interactive mode, which leaving would undo.
        plt.draw_if_interactive()
        with plt.rc_context(STYLE):
            return draw(*args, **kwargs)

    return wrapper


def axes(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    return ax or plt.subplots(figsize=size)[1]


def plain(text: object, longest: int = 28) -> str:
    """A user's text, kept short, and kept from being read as mathematics."""
    text = str(text)
    return (text if len(text) <= longest else text[: longest - 1] + "…").replace("$", r"\$")


def legend_below(ax: Axes, columns: int = 2, **options: Any) -> None:
    """A legend under the axis label, where it cannot cover data."""
    ax.legend(
        loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=3.8, ncols=columns, **options
    )


def need_labels(run: Run, figure: str) -> None:
    if not run.config["target_classes"]:
        raise DalabError(f"{figure} needs target labels, and this run's target has none.")
