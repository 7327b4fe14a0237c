"""Feature vectors brought to a common scale, by statistics of the source alone."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from dalab.config import Settings


class Scaling(nn.Module):
    """A table's columns are standardised. A network's features count by their direction."""

    centre: Tensor
    spread: Tensor

    def __init__(self, width: int, options: Settings) -> None:
        super().__init__()
        self.by_direction = options.regime == "frozen"
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def fit(self, source: Tensor) -> None:
        if self.by_direction:
            self.centre = normalize(source).mean(dim=0)
        else:
            spread, self.centre = torch.std_mean(source, dim=0)
            self.spread = torch.where(spread > 0, spread, 1.0)

    def forward(self, x: Tensor) -> Tensor:
        if self.by_direction:
            return normalize(normalize(x).sub_(self.centre)).mul_(x.shape[1] ** 0.5)
        return (x - self.centre) / self.spread
