"""Plausible mistakes in lesson 07's exercises."""

import torch

WRONG = {
    "reverse": [
        lambda x, strength: -strength * x,
        lambda x, strength: x.detach(),
        lambda x, strength: x - strength * (x - x.detach()),
    ],
    "accuracy_ceiling": [
        lambda source, target: float(source @ target),
        lambda source, target: float(source[target > 0].sum()),
        lambda source, target: float(torch.maximum(source, target).max()),
        lambda source, target: float((source - target).abs().sum() / 2),
    ],
}
