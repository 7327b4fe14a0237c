"""Batches: which examples each step sees, and how images are held and augmented on the device."""

import copy
import math
import tempfile
from collections.abc import Callable, Sequence
from typing import IO

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from dalab.data.images import Item, read_images
from dalab.data.storage import writing_cache

HOST_BYTES = 2**28  # decoded images beyond this wait on disk, unless a GPU has room for them
DECODE_CHUNK = 256


def stored_side(side: int) -> int:
    """Photographs are kept at 256 pixels and cropped to 224. Tiny images have no margin."""
    return round(side / 0.875) if side > 64 else side


class Images:
    """Images decoded once, as bytes: on the device when they fit, streamed from disk when not."""

    def __init__(
        self, items: Sequence[Item], digests: Sequence[str], side: int, device: torch.device
    ) -> None:
        self.side, self.device = side, device
        self.rows = torch.arange(len(items))
        self.shape = (len(items), stored_side(side), stored_side(side), 3)
        room = torch.cuda.mem_get_info(device)[0] // 4 if device.type == "cuda" else HOST_BYTES
        fits = math.prod(self.shape) <= room
        self.resident = torch.empty(self.shape, dtype=torch.uint8, device=device) if fits else None
        self.file: IO[bytes] | None = None
        for start in range(0, len(items), DECODE_CHUNK):
            rows = slice(start, start + DECODE_CHUNK)
            chunk = read_images(items[rows], self.shape[1], items, digests[rows])
            if self.resident is not None:
                self.resident[rows] = torch.from_numpy(chunk)
                continue
            with writing_cache("decoded") as folder:
                self.file = self.file or tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
                self.file.write(chunk.data)
                self.file.flush()

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Tensor) -> "Images":
        """Some of the images. The decoded pixels are shared."""
        part = copy.copy(self)
        part.rows = self.rows[rows]
        return part

    def pixels(self, rows: Tensor) -> Tensor:
        """B x 3 x H x W bytes, channels last in memory. `rows` is on the host."""
        rows = self.rows[rows]
        if self.resident is not None:
            return self.resident.index_select(0, to_device(rows, self.device)).permute(0, 3, 1, 2)
        # Mapped afresh each time, so that the pages read do not pile up in this process.
        on_disk = np.memmap(self.file, np.uint8, "r", shape=self.shape)  # type: ignore[call-overload]
        return to_device(torch.from_numpy(on_disk[rows.numpy()]), self.device).permute(0, 3, 1, 2)

    def __getitem__(self, rows: Tensor) -> Tensor:
        return centre_crop(self.pixels(rows), self.side)


def to_device(x: Tensor, device: torch.device) -> Tensor:
    """A copy from pinned memory does not make the host wait for the GPU."""
    return x.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else x.to(device)


def centre_crop(pixels: Tensor, side: int) -> Tensor:
    margin = (pixels.shape[-1] - side) // 2
    return pixels[..., margin : margin + side, margin : margin + side].float()


def random_shift(pixels: Tensor, side: int) -> Tensor:
    """Move each image on its own by up to a fourteenth of its side: 2 pixels for a digit."""
    B, stored, reach = len(pixels), pixels.shape[-1], max(1, side // 14)
    offsets = torch.randint(-reach, reach + 1, (2, B, 1), device=pixels.device)
    kept = torch.arange(side, device=pixels.device) + (stored - side) // 2
    y, x = (kept + offsets).clamp(0, stored - 1)
    each = torch.arange(B, device=pixels.device)[:, None, None]
    flat = (each * stored + y[:, :, None]) * stored + x[:, None, :]
    moved = pixels.permute(0, 2, 3, 1).reshape(-1, 3).index_select(0, flat.flatten())
    return moved.view(B, side, side, 3).permute(0, 3, 1, 2).float()


def random_mirror(pixels: Tensor, side: int) -> Tensor:
    """Shift each image, and flip half of them: at 224 pixels, any window of the 256."""
    x = random_shift(pixels, side)
    return torch.where(torch.rand(len(x), 1, 1, 1, device=x.device) < 0.5, x.flip(-1), x)


def random_crop(pixels: Tensor, side: int) -> Tensor:
    """Crop, resize and flip each image on its own, with the ranges of RandomResizedCrop."""
    B = len(pixels)
    area, aspect, x, y, flip = torch.rand(5, B, device=pixels.device)
    area, aspect = 0.08 + 0.92 * area, (4 / 3) ** (2 * aspect - 1)
    width, height = (area * aspect).sqrt().clamp(max=1), (area / aspect).sqrt().clamp(max=1)
    zero = torch.zeros_like(area)
    # An affine map from the output's coordinates to the image's, both running from −1 to 1.
    across = [torch.where(flip < 0.5, -width, width), zero, (1 - width) * (2 * x - 1)]
    down = [zero, height, (1 - height) * (2 * y - 1)]
    theta = torch.stack(across + down, dim=1).view(B, 2, 3)
    grid = affine_grid(theta, [B, 3, side, side], align_corners=False)
    crops = grid_sample(pixels.float(), grid, padding_mode="border", align_corners=False)
    return crops.contiguous(memory_format=torch.channels_last)


AUGMENTATIONS = {
    "none": centre_crop,
    "shift": random_shift,
    "mirror": random_mirror,
    "crop": random_crop,
}


def draw_rows(
    rows: Tensor, steps: int, batch_size: int, seed: int, balance_by: Tensor | None = None
) -> Tensor:
    """The rows for every step, steps x B: shuffled passes through the data, end to end.

    Drawing them all at once lets a resumed run, or another process, see the very same batches.
    """
    generator = torch.Generator().manual_seed(seed)

    def passes(members: Tensor, count: int) -> Tensor:
        shape = (math.ceil(count / len(members)), len(members))
        return members[torch.rand(shape, generator=generator).argsort(dim=1).flatten()[:count]]

    if balance_by is None:
        return passes(rows, steps * batch_size).view(steps, batch_size)
    # Passes through the classes, and within each class, passes through its examples.
    classes, sizes = balance_by.unique(return_counts=True)
    turns = passes(torch.arange(len(classes)), steps * batch_size)
    members = rows[balance_by.argsort(stable=True)].split(sizes.tolist())
    counts = turns.bincount(minlength=len(classes)).tolist()
    drawn = torch.empty_like(turns)
    drawn[turns.argsort(stable=True)] = torch.cat(list(map(passes, members, counts)))
    return drawn.view(steps, batch_size)


def held_out(labels: Tensor, share: float, seed: int) -> Tensor:
    """A mask of this share of each class, rounded down so that no class is left empty."""
    generator = torch.Generator().manual_seed(seed)
    mask = torch.zeros(len(labels), dtype=torch.bool)
    for k in labels.unique() if share else ():
        members = (labels == k).nonzero()[:, 0]
        shuffled = members[torch.randperm(len(members), generator=generator)]
        mask[shuffled[: int(share * len(members))]] = True
    return mask


def reader(
    inputs: Tensor | Images, rows: Tensor, device: torch.device, augment: str = "none"
) -> Callable[[int], Tensor]:
    """A function from a step's number to its examples, given the rows for every step."""
    if isinstance(inputs, Images):
        return lambda step: AUGMENTATIONS[augment](inputs.pixels(rows[step]), inputs.side)
    x, rows = inputs.to(device), rows.to(device)
    return lambda step: x.index_select(0, rows[step])
