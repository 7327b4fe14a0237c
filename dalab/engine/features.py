"""From examples to what the trained network reads: arrays, images, or cached features."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor, nn

from dalab.config import Options
from dalab.data.batches import Images, centre_crop, stored_side
from dalab.data.images import Item, read_images
from dalab.data.storage import fingerprint
from dalab.engine import backbones, feature_cache, identity
from dalab.engine.backbones import Backbone
from dalab.engine.cpu import threads
from dalab.engine.progress import progress_bar
from dalab.engine.runtime import Runtime, in_chunks
from dalab.errors import DalabError

type Inputs = Tensor | Images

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
    wanted: dict[str, Item],
    among: Sequence[Item],
    backbone: Backbone,
    side: int,
    runtime: Runtime,
    progress: bool,
) -> Iterator[dict[str, bytes]]:
    """The features of these images, by digest, some at a time so that a kill loses little."""
    network, batch = frozen(backbone, runtime), inference_batch(runtime.device)
    digests, items = list(wanted), list(wanted.values())
    with progress_bar("Features", len(items), progress) as bar:
        for start in range(0, len(items), 8 * batch):
            chunk = slice(start, start + 8 * batch)
            images = read_images(items[chunk], stored_side(side), among, digests[chunk])
            x = centre_crop(torch.from_numpy(images).to(runtime.device).permute(0, 3, 1, 2), side)
            vectors = in_chunks(network, x, batch).cpu().numpy()
            if not np.isfinite(vectors).all():
                raise DalabError("The backbone gave NaN features. Try precision float32.")
            yield dict(zip(digests[chunk], map(np.ndarray.tobytes, vectors), strict=True))
            bar.update(len(vectors))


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
    found = feature_cache.look_up(key, digests)
    if missing := {d: item for d, item in zip(digests, items, strict=True) if d not in found}:
        network = backbones.build(options, 0, own)
        with threads(small=False):
            for vectors in extract(missing, items, network, side, runtime, progress):
                feature_cache.store(key, vectors)
                found |= vectors
    joined = bytearray().join(found[digest] for digest in digests)
    return torch.frombuffer(joined, dtype=torch.float32).view(len(digests), -1)
