"""From scores to "unknown", with no target labels."""

import torch
from torch import Tensor, nn

from dalab.geometry import class_means, neighbour_mean, thinned, unit


class Familiarity(nn.Module):
    source_mean: Tensor
    target_mean: Tensor
    bank: Tensor
    anchors: Tensor
    threshold: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("source_mean", "target_mean", "bank", "anchors", "threshold"):
            self.register_buffer(name, torch.empty(0))

    def fit(self, source: Tensor, labels: Tensor, target: Tensor, K: int) -> None:
        source, target = unit(source), unit(target)
        self.source_mean, self.target_mean = source.mean(0), target.mean(0)
        P = unit(class_means(unit(source - self.source_mean), labels, K))
        self.bank = unit(thinned(target) - self.target_mean)
        x = unit(neighbour_mean(self.bank, self.bank, 9))
        Q = unit(x[(x @ P.T).topk(min(len(x), max(3, len(x) // (3 * K))), dim=0).indices].mean(0))
        self.anchors = Q * (Q * P).sum(1, keepdim=True)
        s = (x @ self.anchors.T).amax(1)
        L = s.quantile(0.9)
        share = (4 * ((s < L / 3).float().mean() - 0.03)).clamp(0, 1)
        self.threshold = torch.minimum(s.quantile(share), 0.6 * L)

    def forward(self, h: Tensor) -> Tensor:
        x = unit(neighbour_mean(unit(unit(h) - self.target_mean), self.bank, 9))
        return (x @ self.anchors.T).amax(1)
