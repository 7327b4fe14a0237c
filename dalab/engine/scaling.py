"""Feature vectors brought to a common scale, by statistics of the source alone."""

import torch
from torch import Tensor, nn

from dalab.config import Settings


def _lengths(x: Tensor) -> Tensor:
    return x.norm(dim=1, keepdim=True).clamp(min=1e-12)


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
            self.centre = (1 / _lengths(source)).T[0] @ source / len(source)
        else:
            spread, self.centre = torch.std_mean(source, dim=0)
            self.spread = torch.where(spread > 0, spread, 1.0)

    def forward(self, x: Tensor) -> Tensor:
        if self.by_direction:
            x = (x / _lengths(x)).sub_(self.centre)  # the one copy of what may be a large matrix
            return x.div_(_lengths(x) / x.shape[1] ** 0.5)
        return (x - self.centre) / self.spread
