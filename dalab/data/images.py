"""The one image reader: from a file or an array to the picture that a person would see."""

import hashlib
import io
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from pillow_heif import register_heif_opener

from dalab.errors import DalabError

register_heif_opener()

type Item = Path | np.ndarray  # an image file, an image as H x W x 3 bytes, or a feature vector

MAX_PIXELS = 80_000_000
MAX_JPEG_PIXELS = 250_000_000  # a JPEG can be decoded at an eighth of its width
Image.MAX_IMAGE_PIXELS = MAX_JPEG_PIXELS  # Pillow's own limit is below what phones take
# Formats that Pillow cannot read are here too, so that they are reported and not passed over.
SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in """jpg jpeg jpe jfif mpo png webp tif tiff bmp gif avif jp2 ppm pgm pbm pnm tga
    heic heif jxl psd svg exr dng cr2 cr3 nef arw orf raf rw2 dcm czi nd2""".split()  # noqa: SIM905
)
# Pillow's decoders answer a damaged file with any of these.
READ_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
    Image.DecompressionBombError,
)
# What each value of the EXIF orientation tag asks for. Pillow's own `exif_transpose` also writes
# the other tags again, and fails where one of them is malformed.
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def _open(file: BinaryIO) -> Image.Image:
    image = Image.open(file)  # reads the header only
    limit = MAX_JPEG_PIXELS if image.format in ("JPEG", "MPO") else MAX_PIXELS
    if image.width * image.height > limit:
        raise Image.DecompressionBombError
    return image


def to_bytes(pixels: np.ndarray) -> np.ndarray:
    """Scale to 0-255 from the smallest usual range that fits: 0 to 1, or 8, 12 or 16 bits.

    Resampling overshoots a little and sensors have hot pixels. Neither should darken the rest, so
    a range fits if at most one value in a thousand is more than a tenth above it.
    """
    spare = math.ceil(pixels.size / 1000)
    fitting = (top for top in (1, 255, 4095, 65535) if (pixels > 1.1 * top).sum() <= spare)
    white = next(fitting, None) or float(pixels.max())
    return (pixels * (255 / white)).clip(0, 255).round().astype(np.uint8)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip deep pixels to white
        pixels = np.asarray(image, dtype=np.float32)
        if not np.isfinite(pixels).all():
            raise ValueError("it holds NaN or infinite pixels")
        image = Image.fromarray(to_bytes(pixels))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _resized(image: Image.Image, side: int) -> np.ndarray:
    image.draft(None, (side, side))  # a JPEG can skip the detail that resizing would discard
    image.load()  # a TIFF turns itself as it loads, and drops its tag
    if (turn := TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))) is not None:
        image = image.transpose(turn)
    return np.asarray(_to_rgb(image).resize((side, side), Image.Resampling.BILINEAR))


def read_image(item: Item, side: int, expected: str | None = None) -> np.ndarray:
    """The whole picture, upright, on white, resized to side x side x 3 bytes."""
    if isinstance(item, np.ndarray):
        return item if item.shape[:2] == (side, side) else _resized(Image.fromarray(item), side)
    content = item.read_bytes()
    if expected is not None and hashlib.sha256(content).hexdigest() != expected:
        raise DalabError(f"{item} has changed since it was first read. Load the task again.")
    return _resized(_open(io.BytesIO(content)), side)


def _in_threads[T](
    work: Callable[..., T], items: Sequence[Item], *more: Sequence[object]
) -> list[T]:
    if not any(isinstance(item, Path) for item in items):
        return list(map(work, items, *more))
    # Decoding and hashing release the GIL. Eight threads bound the memory that large images take.
    with ThreadPoolExecutor(min(8, os.process_cpu_count() or 1)) as pool:
        return list(pool.map(work, items, *more))


def _problem(item: Item) -> str | None:
    try:
        read_image(item, side=8)
    except Image.DecompressionBombError:
        limits = f"{MAX_PIXELS // 10**6} megapixels ({MAX_JPEG_PIXELS // 10**6} for a JPEG)"
        return f"{item}: over the limit of {limits}"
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
    items: Sequence[Item],
    side: int,
    among: Sequence[Item] | None = None,
    expected: Sequence[str] | None = None,
) -> np.ndarray:
    """N x side x side x 3 bytes. If one is damaged, the error names every such file `among`.

    Given the digest `expected` of each item, a file that has since changed is refused.
    """
    wanted = [None] * len(items) if expected is None else expected
    try:
        return np.stack(_in_threads(read_image, items, [side] * len(items), wanted))
    except DalabError:
        raise
    except READ_ERRORS as error:
        raise _unreadable(among or items, error) from None


def longest_side(item: Item) -> int:
    if isinstance(item, np.ndarray):
        return max(item.shape[:2])
    with item.open("rb") as file:
        return max(_open(file).size)


def _digest(item: Item) -> str:
    if isinstance(item, np.ndarray):
        return hashlib.sha256(str(item.shape).encode() + item.tobytes()).hexdigest()
    return hashlib.sha256(item.read_bytes()).hexdigest()


def digests(items: Sequence[Item]) -> list[str]:
    """A name for each item that depends on its content alone."""
    try:
        for item in items:  # headers are read in Python, where threads only wait for each other
            longest_side(item)  # refuses a file that is no image, or too large, before any work
        return _in_threads(_digest, items)
    except READ_ERRORS as error:
        raise _unreadable(items, error) from None
