"""Our preparation of frozen features, fitted before training and the same for every method."""

import torch
from torch import Tensor, nn

from dalab.config import Options
from dalab.geometry import unit


class Preparation(nn.Module):
    source_mean: Tensor
    target_mean: Tensor

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        for name in ("source_mean", "target_mean"):
            self.register_buffer(name, torch.empty(0))

    @property
    def width(self) -> int:
        return len(self.source_mean)

    def fit(self, source: Tensor, labels: Tensor, target: Tensor) -> None:
        if self.options.unit_length:
            source, target = unit(source), unit(target)
        self.source_mean = source.mean(0)
        self.target_mean = target.mean(0) if self.options.centre_domains else self.source_mean

    def forward(self, x: Tensor, side: str) -> Tensor:
        mean = self.source_mean if side == "source" else self.target_mean
        return unit(unit(x) - mean) if self.options.unit_length else x - mean
