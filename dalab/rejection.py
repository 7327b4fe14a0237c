"""`threshold="auto"`: from features to "unknown", with no target labels.

It reads the backbone's outputs, not the classifier's. Training makes a classifier confident about
unknown images too, but leaves them far from every source class.
"""

import inspect
import math

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from dalab.config import Options
from dalab.geometry import class_means, nearest, thinned, unit
from dalab.preparation import signed_root

BANK_SIZE = 4096
SOURCE_SAMPLE = 1024
ODD_SHARE = 0.04  # of any domain: images that are like none of their own class
ONE_CLASS = 0.9
UNCLAIMED = 0.2  # of a typical class's examples
UNKNOWNS_PER_STRAY = 8  # for each image that is plainly like no class, more are less plainly so


def two_means_cut(scores: Tensor) -> float:
    """The cut that best splits the scores in two: Otsu's method."""
    ordered, n = scores.sort().values, len(scores)
    below, total = torch.arange(1, n), ordered.cumsum(dim=0)[:-1]
    gap = total / below - (ordered.sum() - total) / (n - below)
    best = (gap**2 * below * (n - below)).argmax()
    return float(ordered[best] + ordered[best + 1]) / 2


def stray_share(scores: Tensor) -> float:
    """The share of examples that score under a third of what a good match scores among them."""
    return float((scores < scores.quantile(0.9) / 3).float().mean())


def expected_strays(nearest_class: Tensor, odd_share: float) -> float:
    """Even a closed set has odd images, half a class hit hard by the domain gap, and chance."""
    n = len(nearest_class)
    typical_class = float((nearest_class.bincount() / n).square().sum())
    return odd_share + typical_class / 2 + n**-0.5


def auto_threshold(scores: Tensor, expected: float) -> float:
    """Any scores can be split in two, so reject no more than the unexpected strays justify."""
    excess = stray_share(scores) - expected
    if excess <= 0:
        return -math.inf
    return min(two_means_cut(scores), float(scores.quantile(min(1, UNKNOWNS_PER_STRAY * excess))))


def within_class_nuisance(x: Tensor, labels: Tensor, n_classes: int) -> Tensor:
    """Rows N such that x − x Nᵀ N shrinks the directions in which classmates differ most."""
    differences = thinned(x - class_means(x, labels, n_classes)[labels], SOURCE_SAMPLE)
    _, spread, directions = torch.svd_lowrank(differences, min(32, *differences.shape), niter=4)
    kept = (1 + 0.3 * (spread / spread[-1].clamp(min=spread[0] / 10 + 1e-6)) ** 2).rsqrt()
    return (directions * (1 - kept).sqrt()).T


class Familiarity(nn.Module):
    """How much a target example, averaged with its neighbours, looks like some source class."""

    centre: Tensor
    nuisance: Tensor  # directions to shrink, as rows
    bank: Tensor  # target examples, among which neighbours are found
    smoothed_bank: Tensor
    anchors: Tensor  # a row for each class
    expected_strays: Tensor
    threshold: Tensor
    unclaimed: Tensor  # the classes that hardly any familiar example is nearest to

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        for name in inspect.get_annotations(Familiarity):
            self.register_buffer(name, torch.empty(0))

    def _on_sphere(self, x: Tensor) -> Tensor:
        return x if self.options.prepare == "sphere" else unit(signed_root(x))

    def _view(self, x: Tensor, centre: Tensor) -> Tensor:
        x = x - centre
        return unit(x - x @ self.nuisance.T @ self.nuisance)

    def _neighbours(self, x: Tensor) -> Tensor:
        n = len(self.bank)
        return nearest(x, self.bank, 1 + min(n // 32, max(5, round(n**0.5 / 4))))

    def _anchor(self, prototypes: Tensor, domain: Tensor) -> Tensor:
        """Fit the score to one domain, and return its examples' likeness to each class."""
        self.centre = domain.mean(dim=0)
        self.bank = self._view(domain, self.centre)
        # Two rounds of averaging: an odd view of a known object is pulled back among its kind.
        neighbours = self._neighbours(self.bank)
        self.smoothed_bank = unit(embedding_bag(neighbours, self.bank))
        x = unit(embedding_bag(neighbours, self.smoothed_bank))
        # A class is anchored at the domain's examples most like it, so that the domain gap does
        # not count against them all. The less like the class they are, the shorter the anchor.
        closest = nearest(prototypes, x, max(3, len(x) // (3 * len(prototypes))))
        look_alikes = unit(embedding_bag(closest, x))
        self.anchors = look_alikes * (look_alikes * prototypes).sum(dim=1, keepdim=True)
        return x @ self.anchors.T

    def fit(self, source: Tensor, labels: Tensor, target: Tensor, predictions: Tensor) -> None:
        source, target = self._on_sphere(source), self._on_sphere(thinned(target, BANK_SIZE))
        K, centre = int(labels.max()) + 1, source.mean(dim=0)
        self.nuisance = torch.zeros(1, len(centre))
        if self.options.whiten and self.options.prepare != "sphere":  # which has whitened already
            self.nuisance = within_class_nuisance(unit(source - centre), labels, K)
        means = class_means(self._view(source, centre), labels, K)
        # The source has no unknown classes, so its strays show how far this score can be trusted.
        in_source = self._anchor(unit(means), thinned(source, SOURCE_SAMPLE)).amax(dim=1)
        odd_share = max(ODD_SHARE, stray_share(in_source))
        scores, nearest_class = self._anchor(unit(means), target).max(dim=1)
        expected = max(self.options.least_strays, expected_strays(nearest_class, odd_share))
        self.expected_strays = torch.tensor(expected)
        self.threshold = torch.tensor(auto_threshold(scores, expected))
        if predictions.bincount().max() > ONE_CLASS * len(predictions):
            # Centring a target of one class leaves only noise, which is evidence of nothing.
            self.threshold, nearest_class = torch.tensor(-math.inf), thinned(predictions, BANK_SIZE)
        claims = nearest_class[scores >= self.threshold].bincount(minlength=len(means))
        self.unclaimed = claims < UNCLAIMED * claims.square().sum() / claims.sum()

    def forward(self, embedded: Tensor) -> Tensor:
        neighbours = self._neighbours(self._view(self._on_sphere(embedded), self.centre))
        return (unit(embedding_bag(neighbours, self.smoothed_bank)) @ self.anchors.T).amax(dim=1)
