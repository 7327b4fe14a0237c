"""`threshold="auto"`: from features to "unknown", with no target labels.

It reads the backbone's outputs, not the classifier's. Training makes a classifier confident about
unknown images too, but leaves them far from every source class.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from dalab.geometry import class_means, nearest, thinned, unit
from dalab.preparation import target_centre

BANK_SIZE = 4096
STRAYS_WHEN_CLOSED = 0.04  # even a target with no unknown classes has a few odd images
UNKNOWNS_PER_STRAY = 5  # for each image that is plainly like no class, more are less plainly so


def two_means_cut(scores: Tensor) -> float:
    """The cut that best splits the scores in two: Otsu's method."""
    ordered, n = scores.sort().values, len(scores)
    below, total = torch.arange(1, n), ordered.cumsum(dim=0)[:-1]
    gap = total / below - (ordered.sum() - total) / (n - below)
    best = (gap**2 * below * (n - below)).argmax()
    return float(ordered[best] + ordered[best + 1]) / 2


def auto_threshold(scores: Tensor) -> float:
    """Split the scores in two, but reject no more than there is evidence for.

    Any scores can be split, even those of a closed set. The evidence is the share of strays: images
    that score under a third of what a good match scores in this target.
    """
    strays = float((scores < scores.quantile(0.9) / 3).float().mean())
    excess = strays - STRAYS_WHEN_CLOSED - len(scores) ** -0.5  # the last allows for sampling noise
    if excess <= 0:
        return -math.inf
    return min(two_means_cut(scores), float(scores.quantile(min(1, UNKNOWNS_PER_STRAY * excess))))


class Familiarity(nn.Module):
    """How much a target example, averaged with its neighbours, looks like some source class."""

    centre: Tensor
    bank: Tensor  # target examples, among which neighbours are found
    smoothed_bank: Tensor
    anchors: Tensor  # a row for each class
    threshold: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("centre", "bank", "smoothed_bank", "anchors", "threshold"):
            self.register_buffer(name, torch.empty(0))

    def _neighbours(self, x: Tensor) -> Tensor:
        n = len(self.bank)
        return nearest(x, self.bank, 1 + min(n // 32, max(5, round(n**0.5 / 4))))

    def fit(self, source: Tensor, labels: Tensor, target: Tensor, centred: bool) -> None:
        source, target, K = unit(source), unit(thinned(target, BANK_SIZE)), int(labels.max()) + 1
        self.centre = torch.zeros(target.shape[1])
        if not centred:
            self.centre = target_centre(source, labels, target)
            source = unit(source - source.mean(dim=0))
        self.bank = unit(target - self.centre)
        # Two rounds of averaging: an odd view of a known object is pulled back among its kind.
        neighbours = self._neighbours(self.bank)
        self.smoothed_bank = unit(embedding_bag(neighbours, self.bank))
        x = unit(embedding_bag(neighbours, self.smoothed_bank))

        # Each class is anchored in the target, at the images most like it, so that the domain gap
        # does not count against every image. The anchor is shorter the less like the class they are.
        prototypes = unit(class_means(source, labels, K))
        look_alikes = unit(embedding_bag(nearest(prototypes, x, max(3, len(x) // (3 * K))), x))
        self.anchors = look_alikes * (look_alikes * prototypes).sum(dim=1, keepdim=True)
        self.threshold = torch.tensor(auto_threshold((x @ self.anchors.T).amax(dim=1)))

    def forward(self, embedded: Tensor) -> Tensor:
        neighbours = self._neighbours(unit(unit(embedded) - self.centre))
        return (unit(embedding_bag(neighbours, self.smoothed_bank)) @ self.anchors.T).amax(dim=1)
