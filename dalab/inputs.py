"""From examples to what the trained network reads: feature vectors, or images."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dalab import backbones, features
from dalab.config import Options
from dalab.data.batches import Images
from dalab.data.images import Item
from dalab.runtime import Runtime

Inputs = Tensor | Images


def load_inputs(
    items: Sequence[Item],
    digests: Sequence[str],
    options: Options,
    own: nn.Module | None,
    runtime: Runtime,
    progress: bool = True,
) -> Inputs:
    """Arrays as they are, images for a backbone that trains, or else a frozen one's features."""
    if options.image_size is None:
        x = torch.from_numpy(np.stack(items))  # type: ignore[arg-type]
        if own is None or options.finetune:
            return x
        return features.of_arrays(x, backbones.build(options, x.shape[1], own))
    if options.finetune:
        return Images(items, options.image_size, runtime.device)
    return features.extract(
        items,
        digests,
        lambda: backbones.build(options, 0, own),
        backbones.identity(options.backbone, own),
        options.image_size,
        runtime,
        progress,
    )
