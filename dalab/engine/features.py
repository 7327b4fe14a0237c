"""From examples to what the trained network reads: arrays, images, or cached features.

A frozen backbone's features are computed once for each image, and shared by every run. The cache
is keyed by content, so moving a file costs nothing and editing one is noticed.
"""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from dalab.config import Options
from dalab.data.batches import Images, centre_crop, stored_side
from dalab.data.images import Item, read_images
from dalab.data.storage import cache_folder, fingerprint
from dalab.engine import backbones, identity
from dalab.engine.backbones import Backbone
from dalab.engine.progress import progress_bar
from dalab.engine.runtime import Runtime, in_chunks
from dalab.errors import DalabError

Inputs = Tensor | Images

PIPELINE = 1  # raise it whenever an image would be decoded or cropped differently


def inference_batch(device: torch.device) -> int:
    """A GPU needs a large batch to be busy; a CPU is fastest when the batch stays in its cache."""
    return 8 if device.type == "cpu" else 128


def frozen(backbone: Backbone, runtime: Runtime) -> Callable[[Tensor], Tensor]:
    """The backbone made ready for inference only."""
    from torch.fx.experimental.optimization import fuse

    backbone.eval().requires_grad_(False)
    if any(isinstance(layer, nn.BatchNorm2d) for layer in backbone.modules()):
        # Folds each BatchNorm into its convolution. Not every network can be traced for that.
        with suppress(torch.fx.proxy.TraceError, TypeError):
            backbone.network = fuse(backbone.network, inplace=True)
    runtime.place(backbone)
    for layer in backbone.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.to(runtime.dtype)  # or autocast would convert the weights for every batch

    def run(x: Tensor) -> Tensor:
        with runtime.autocast():
            return backbone(x).float()

    return run


def extract(
    items: Sequence[Item],
    digests: Sequence[str],
    make_backbone: Callable[[], Backbone],
    file: Path,
    side: int,
    runtime: Runtime,
    progress: bool = True,
) -> Tensor:
    """Features, N x width. The backbone is built only if the cache lacks some."""
    # SQLite commits whole or not at all, so a kill or a second process cannot corrupt the cache.
    with closing(sqlite3.connect(file, timeout=600)) as cache:
        cache.execute("CREATE TABLE IF NOT EXISTS features (digest TEXT PRIMARY KEY, vector BLOB)")

        def look_up(digest: str, column: str = "vector") -> tuple[bytes] | None:
            query = f"SELECT {column} FROM features WHERE digest = ?"
            return cache.execute(query, (digest,)).fetchone()

        missing = {d: item for d, item in zip(digests, items, strict=True) if not look_up(d, "1")}
        if missing:
            network, batch = frozen(make_backbone(), runtime), inference_batch(runtime.device)
            order, wanted = list(missing), list(missing.values())
            with progress_bar("Features", len(order), progress) as bar:
                for start in range(0, len(order), 8 * batch):
                    chunk = slice(start, start + 8 * batch)
                    images = read_images(wanted[chunk], stored_side(side), items, order[chunk])
                    pixels = torch.from_numpy(images)
                    x = centre_crop(pixels.to(runtime.device).permute(0, 3, 1, 2), side)
                    vectors = in_chunks(network, x, batch).cpu().numpy()
                    if not np.isfinite(vectors).all():
                        raise DalabError("The backbone gave NaN features. Try precision float32.")
                    with cache:
                        rows = zip(order[chunk], map(np.ndarray.tobytes, vectors), strict=True)
                        cache.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", rows)
                    bar.update(len(vectors))
        vectors_bytes = bytearray().join(look_up(digest)[0] for digest in digests)  # type: ignore[index]
    return torch.frombuffer(vectors_bytes, dtype=torch.float32).view(len(digests), -1)


def load_inputs(
    items: Sequence[Item],
    digests: Sequence[str],
    options: Options,
    own: nn.Module | None,
    runtime: Runtime,
    progress: bool = True,
) -> Inputs:
    """Arrays as they are, images for a backbone that trains, or else a frozen one's features."""
    side = options.image_size
    if side is None:
        x = torch.from_numpy(np.stack(items))  # type: ignore[arg-type]
        if own is None or options.finetune:
            return x
        return in_chunks(backbones.build(options, x.shape[1], own).eval(), x)
    if options.finetune:
        return Images(items, digests, side, runtime.device)

    name = backbones.ALIASES.get(options.backbone, options.backbone)
    backbone = name if own is None else identity.behaviour(own)
    key = fingerprint(PIPELINE, backbone, side, runtime.precision, runtime.device.type)
    file = cache_folder("features") / f"{key}.sqlite"
    job = (items, digests, lambda: backbones.build(options, 0, own), file, side, runtime, progress)
    try:
        return extract(*job)
    except sqlite3.OperationalError as error:  # read-only, or the disk is full
        raise DalabError(
            f"Cannot write to {file}: {error}. Set DALAB_CACHE to a folder with room to write in."
        ) from None
    except sqlite3.DatabaseError:  # damaged, and all that it held can be computed again
        file.unlink()
        return extract(*job)
