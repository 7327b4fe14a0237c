"""The first three steps of `auto`, which move the features and train nothing.

1. Whitening shrinks the directions that vary within a class.
2. The shift moves the target back over the source, whatever its mix of classes.
3. Smoothing averages each target example with its neighbours.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from dalab.auto.geometry import class_means, nearest, other_neighbours, thinned, unit
from dalab.engine.runtime import in_chunks

RIDGE = 2.0  # times the mean variance: keeps directions that barely vary from being blown up
BETWEEN = 0.09  # of the scatter between classes is whitened too, which pulls similar ones apart
HALF_TRUST = 200  # a target of this size has half the source's say in the whitening
NEIGHBOURS = 8
OWN_WEIGHT = 0.5  # of an example beside its neighbours, each of which weighs its squared cosine
ONE_WAY = 0.1  # the weight of a neighbour that has closer neighbours of its own
SHARPNESS = 40.0  # from cosines to logits, for the first guess at the target's classes
PRIOR = 0.3  # how far the estimated mix of classes is believed
CAUTION = 0.25  # the part of the shift between the classes that is left in


class BothLayers(nn.Module):
    """What `auto` reads of a network that it trained: the backbone's and the bottleneck's outputs.

    The first keep what target neighbours share, and the second what tells the classes apart.
    """

    def __init__(self, backbone: nn.Module, bottleneck: nn.Module) -> None:
        super().__init__()
        self.backbone, self.bottleneck = backbone, bottleneck

    def forward(self, x: Tensor) -> Tensor:
        x = self.backbone(x)
        return torch.cat([unit(x), unit(self.bottleneck(x))], dim=1)


class Whitening(nn.Module):
    """x ↦ unit(unit(x̂ − c) A), where x̂ is x at unit length and c the centre of the source."""

    centre: Tensor
    A: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("centre", "A"):
            self.register_buffer(name, torch.empty(0))

    def fit(self, source: Tensor, labels: Tensor, target: Tensor, width: int) -> None:
        self.centre = class_means(unit(source), labels).mean(dim=0)
        source, target = unit(unit(source) - self.centre), unit(unit(target) - self.centre)
        both = torch.cat([x / len(x) ** 0.5 for x in (thinned(source), target)])
        directions = torch.svd_lowrank(both, min(width, *both.shape), niter=1)[2]
        source, target = unit(source @ directions), unit(target @ directions)

        means = class_means(source, labels)
        within, between = source - means[labels], means[labels]
        scatter = (within.T @ within + BETWEEN * between.T @ between) / len(source)
        if len(target) >= 4 * len(means):
            # The target has no labels, but an example's two nearest neighbours are mostly of its
            # class. What sets it apart from them is pose, light and background.
            apart = target - target[other_neighbours(unit(target - target.mean(dim=0)), 2)].mean(1)
            scatter += apart.T @ apart / (len(target) + HALF_TRUST)
        variances, axes = torch.linalg.eigh(scatter)
        ridge = RIDGE * variances.sum() / len(self.centre) + 1e-8
        self.A = directions @ axes / (variances.clamp(min=0) + ridge).sqrt()

    def forward(self, x: Tensor) -> Tensor:
        return in_chunks(lambda x: unit((unit(x) - self.centre) @ self.A), x)


class Neighbours(nn.Module):
    """A sample of the target as a graph. An example that is not in it can be joined to it later."""

    centre: Tensor
    sample: Tensor
    reach: Tensor  # each one's cosine with the furthest of its own neighbours
    k: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("centre", "sample", "reach", "k"):
            self.register_buffer(name, torch.empty(0))

    def fit(self, target: Tensor, n_classes: int) -> None:
        # A small target holds few classmates of any example, so it gets few neighbours, or none.
        self.k = torch.tensor(min(NEIGHBOURS, 2 * len(target) // (5 * n_classes)))
        self.centre = target.mean(dim=0)
        self.sample = unit(target - self.centre)
        self.reach = nearest(self.sample, self.sample, int(self.k) + 1)[0][:, -1]

    def edges(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each example's neighbours in the sample, and their weights."""
        cosines, rows = nearest(unit(x - self.centre), self.sample, int(self.k) + 1)
        mutual = cosines >= self.reach[rows] - 1e-5
        weights = cosines.clamp(min=0) ** 2 * torch.where(mutual, 1, ONE_WAY)
        return rows, torch.where(cosines > 1 - 1e-5, 0, weights)  # it is not its own neighbour


def average(x: Tensor, edges: tuple[Tensor, Tensor], sample: Tensor) -> Tensor:
    """The weighted mean of each example and its neighbours in `sample`."""
    rows, weights = edges
    total = OWN_WEIGHT * x + embedding_bag(rows, sample, per_sample_weights=weights, mode="sum")
    return total / (OWN_WEIGHT + weights.sum(dim=1, keepdim=True))


def smoothed(x: Tensor, edges: tuple[Tensor, Tensor]) -> Tensor:
    """Each example averaged with its neighbours' averages, until they settle."""
    z = x
    for _ in range(8):
        z = average(x, edges, z)
    return z


def fit_shift(target: Tensor, edges: tuple[Tensor, Tensor], means: Tensor) -> tuple[Tensor, Tensor]:
    """The shift δ in x ≈ a m_y + δ, and how many examples each class y seems to have.

    Subtracting the target's mean would be right only if its classes were equally common. Here the
    mean is first explained by the mix of classes, and only what is left over counts as a shift.
    """
    prototypes, x = unit(means), target
    between_classes = torch.linalg.pinv(prototypes, rtol=1e-2) @ prototypes  # a projection
    counts = torch.zeros(len(means))
    for _ in range(3):
        Y = (SHARPNESS * smoothed(x @ prototypes.T, edges) + PRIOR * counts.log1p()).softmax(dim=1)
        counts, expected = Y.sum(dim=0), Y @ means
        spread = expected - expected.mean(dim=0)
        a = ((target * spread).sum() / spread.square().sum().clamp(min=1e-6)).clamp(0, 1)
        shift = target.mean(dim=0) - a * expected.mean(dim=0)
        # Between the classes, a shift and a wrong guess at the mix look alike.
        shift = shift - CAUTION * shift @ between_classes
        x = unit(target - shift)
    return shift, counts
