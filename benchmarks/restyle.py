"""Wide domain gaps made from photographs: line drawings, and a very poor camera."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from dalab.data.domains import load_domain
from dalab.data.images import read_image
from dalab.data.storage import atomic, cache_folder


def drawing(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Keep the edges only, as dark lines on white."""
    grey = image.convert("L").filter(ImageFilter.GaussianBlur(1.2))
    strength = np.hypot(*np.gradient(np.asarray(grey, dtype=np.float32)))
    ink = np.clip(strength / (np.quantile(strength, 0.97) + 1e-6), 0, 1)
    return ImageOps.invert(Image.fromarray((255 * ink).astype(np.uint8))).convert("RGB")


def degraded(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Few pixels, washed-out colour, sensor noise and harsh compression."""
    small = ImageEnhance.Color(image.resize((80, 80))).enhance(0.4)
    noisy = np.asarray(small, dtype=np.float32) + rng.normal(0, 8, (80, 80, 3))
    jpeg = io.BytesIO()
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(jpeg, "JPEG", quality=35)
    return Image.open(jpeg).resize(image.size, Image.Resampling.BILINEAR)


STYLES: dict[str, Callable[[Image.Image, np.random.Generator], Image.Image]] = {
    "drawing": drawing,
    "degraded": degraded,
}


def restyled(domain: str, style: str) -> Path:
    """A folder of class folders that holds `domain` in this style. It is made once."""
    original = load_domain(domain)
    folder = cache_folder("restyled") / f"{Path(domain).name}-{style}"
    for row, (item, label) in enumerate(zip(original.items, original.labels, strict=True)):
        file = folder / str(label) / f"{row:04}.png"
        if not file.exists():
            image = STYLES[style](
                Image.fromarray(read_image(item, 256)), np.random.default_rng(row)
            )
            file.parent.mkdir(parents=True, exist_ok=True)
            with atomic(file) as temporary:
                image.save(temporary, "PNG", compress_level=1)
    return folder
