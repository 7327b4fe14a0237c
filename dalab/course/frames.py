"""Sliders and animations. Every frame is saved in the output, so they need no kernel."""

import base64
import io
import json
from collections.abc import Callable, Sequence
from html import escape
from typing import Any

import matplotlib.pyplot as plt
from IPython.display import display
from PIL import Image

from dalab.data.display import as_html_text
from dalab.engine.progress import progress_bar

# An untrusted notebook loses `onload`. What remains is the first picture, and the note under it.
PLAYER = """<div class="frames"><div style="display: none; gap: 1em; align-items: center">
<button {button}>Play</button><input type="range" aria-label="{label}" max="{last}" value="{first}"
style="flex: 0 1 18em; min-width: 0"><span></span></div>
<div class="picture"><img src="{still}" width="{width}" alt="{alt}" data-frames="{frames}" onload="
this.onload = null;
const root = this.closest('.frames'), frames = JSON.parse(this.dataset.frames);
const [button, slider, caption] = root.firstChild.children;
frames[slider.value].src = this.src;
const show = () => ({{src: this.src, caption: caption.textContent}} = frames[slider.value]);
let timer = null;
const pause = () => {{ clearInterval(timer); timer = null; button.textContent = 'Play'; }};
const advance = () => {{ slider.stepUp(); show(); if (slider.value == slider.max) pause(); }};
slider.oninput = () => {{ pause(); show(); }};
button.onclick = () => {{
  if (timer) return pause();
  if (slider.value == slider.max) {{ slider.value = 0; show(); }}
  timer = setInterval(advance, 400); button.textContent = 'Pause';
}};
root.firstChild.style.display = 'flex'; root.lastChild.remove(); show();"></div>
<p>{caption}. To see the other frames, run this cell or trust the notebook.</p></div>"""


def compact(image: Image.Image, file_format: str) -> str:
    """An image as base64 text. A plot needs few colours, and with 256 it is far smaller."""
    few_colours = image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1)
    packed = io.BytesIO()
    few_colours.save(packed, file_format, optimize=True, lossless=True)
    return base64.b64encode(packed.getvalue()).decode()


def _picture(draw: Callable[[Any], Any], value: Any) -> Image.Image:
    draw(value)
    figure, png = plt.gcf(), io.BytesIO()
    figure.savefig(png, format="png", dpi=2 * figure.dpi)  # shown at half size, so it is sharp
    plt.close(figure)
    return Image.open(png)


def slider(
    draw: Callable[[Any], Any],
    label: str,
    values: Sequence[Any],
    start: Any = None,
    alt: str = "",
    play: bool = False,
) -> None:
    """A slider over the values, for the figure that `draw(value)` makes and `alt` describes."""
    first = 0 if start is None else list(values).index(start)
    frames = []
    with progress_bar("Drawing", len(values), show=True) as bar:
        for position, value in enumerate(values):
            picture = _picture(draw, value)
            caption = f"{label} = {value:g}" if isinstance(value, float) else f"{label} = {value}"
            source = "data:image/webp;base64," + compact(picture, "WEBP")
            frames.append({"caption": caption, "src": source})
            if position == first:  # viewers that show no HTML get this one alone
                png, width = compact(picture, "PNG"), picture.width // 2
            bar.update()
    page = PLAYER.format(
        still=frames[first].pop("src"),
        frames=escape(json.dumps(frames)),
        caption=as_html_text(frames[first]["caption"]),
        label=escape(label),
        alt=escape(alt),
        button="" if play else "hidden",
        first=first,
        last=len(frames) - 1,
        width=width,
    )
    bundle = {"text/html": page, "image/png": png, "text/plain": alt}
    display(bundle, metadata={"image/png": {"width": width, "alt": alt}}, raw=True)


def animation(draw: Callable[[Any], Any], label: str, values: Sequence[Any], alt: str = "") -> None:
    """A slider with a play button. It rests on the last frame, which shows the outcome."""
    slider(draw, label, values, start=values[-1], alt=alt, play=True)
