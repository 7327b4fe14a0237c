"""The one image reader: from a file or an array to the picture that a person would see."""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from dalab.errors import DalabError

Item = Path | np.ndarray  # an image file, an image as H x W x 3 bytes, or a feature vector
T = TypeVar("T")

MAX_PIXELS = 80_000_000
# Formats that Pillow cannot read are here too, so that they are reported and not passed over.
SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in """jpg jpeg jpe jfif mpo png webp tif tiff bmp gif avif jp2 ppm pgm pbm pnm tga
    heic heif jxl psd svg exr dng cr2 cr3 nef arw orf raf rw2 dcm czi nd2""".split()  # noqa: SIM905
)
# Pillow's decoders answer a damaged file with any of these.
READ_ERRORS = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)


def _open(path: Path) -> Image.Image:
    image = Image.open(path)  # reads the header only
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise Image.DecompressionBombError
    return image


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow would clip deep pixels to white. Sensors often fill only 12 of the 16 bits.
        pixels = np.asarray(image, dtype=np.float32)
        if not np.isfinite(pixels).all():
            raise ValueError("it holds NaN or infinite pixels")
        brightest = float(pixels.max())
        white = next((top for top in (1, 255, 4095, 65535) if brightest <= top), brightest)
        image = Image.fromarray((pixels.clip(0) * (255 / white)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def read_image(item: Item, side: int) -> np.ndarray:
    """The whole picture, upright, on white, resized to side x side x 3 bytes."""
    if isinstance(item, np.ndarray) and item.shape[:2] == (side, side):
        return item
    with Image.fromarray(item) if isinstance(item, np.ndarray) else _open(item) as image:
        image.draft(None, (side, side))  # a JPEG can skip the detail that resizing would discard
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(_to_rgb(image).resize((side, side), Image.Resampling.BILINEAR))


def _in_threads(work: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
    if not any(isinstance(item, Path) for item in items):
        return [work(item) for item in items]
    # Decoding and hashing release the GIL. Eight threads bound the memory that large images take.
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        return list(pool.map(work, items))


def _problem(item: Item) -> str | None:
    try:
        read_image(item, side=8)
    except Image.DecompressionBombError:
        return f"{item}: over the limit of {MAX_PIXELS // 10**6} megapixels"
    except UnidentifiedImageError:
        return f"{item}: damaged, or in a format that Pillow cannot read"
    except READ_ERRORS as error:
        return f"{item}: {getattr(error, 'strerror', None) or error}"
    return None


def _unreadable(items: Sequence[Item], first: Exception) -> DalabError:
    """One file has failed: try them all, so that the user need not find them one by one."""
    if isinstance(first, Image.DecompressionBombError):
        items = [item for item in items if _header_fails(item)]  # a quick refusal decodes nothing
    problems = [problem for problem in _in_threads(_problem, items) if problem] or [str(first)]
    return DalabError(
        f"{len(problems)} image(s) cannot be read. Remove them, or save them again as JPEG or "
        "PNG:\n  " + "\n  ".join(problems)
    )


def _header_fails(item: Item) -> bool:
    try:
        longest_side(item)
    except READ_ERRORS:
        return True
    return False


def read_images(
    items: Sequence[Item], side: int, among: Sequence[Item] | None = None
) -> np.ndarray:
    """N x side x side x 3 bytes. If one is damaged, the error names every such file `among`."""
    try:
        return np.stack(_in_threads(lambda item: read_image(item, side), items))
    except READ_ERRORS as error:
        raise _unreadable(among or items, error) from None


def longest_side(item: Item) -> int:
    if isinstance(item, np.ndarray):
        return max(item.shape[:2])
    with _open(item) as image:
        return max(image.size)


def _digest(item: Item) -> str:
    if isinstance(item, np.ndarray):
        return hashlib.sha256(str(item.shape).encode() + item.tobytes()).hexdigest()
    longest_side(item)  # refuses a file that is no image, or too large, before any work is done
    with item.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digests(items: Sequence[Item]) -> list[str]:
    """A name for each item that depends on its content alone."""
    try:
        return _in_threads(_digest, items)
    except READ_ERRORS as error:
        raise _unreadable(items, error) from None
