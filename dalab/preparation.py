"""Our preparation of feature vectors: fitted before training, and the same for every method."""

import torch
from torch import Tensor, nn

from dalab.config import Options
from dalab.geometry import CHUNK, class_means, other_neighbours, thinned, unit, usable_neighbours
from dalab.runtime import in_batches

SAMPLE = 4096  # examples from each domain are plenty to fit a mean and a covariance
NEIGHBOURS = 5


def signed_root(x: Tensor) -> Tensor:
    """Keeps a few very active features from deciding every cosine."""
    return x.sign() * x.abs().sqrt()


def target_centre(source: Tensor, labels: Tensor, target: Tensor) -> Tensor:
    """The target's mean, unless the mean mostly tells which classes the target holds.

    A target that is nearly all mugs has a mean that looks like a mug, and subtracting it would
    erase them. The sign of this is a shift along the class directions that is large beside the
    target's own spread along them. To that degree, the shift is left in.
    """
    shift = target.mean(dim=0) - source.mean(dim=0)
    directions = unit(class_means(source, labels, int(labels.max()) + 1) - source.mean(dim=0))
    shifted = (directions @ shift).square().sum()
    spread = (target @ directions.T).var(dim=0, correction=0).sum()
    # The part of the shift that a mix of classes can explain. The ridge copes with their overlap.
    overlap = directions @ directions.T + 0.1 * torch.eye(len(directions))
    explained = torch.linalg.solve(overlap, directions @ shift) @ directions
    return target.mean(dim=0) - shifted / (shifted + spread + 1e-12) * explained


def principal_directions(source: Tensor, target: Tensor, most: int) -> Tensor:
    """The directions of most variance, as columns. The two domains count equally."""
    both = torch.cat([source / len(source) ** 0.5, target / len(target) ** 0.5])
    return torch.svd_lowrank(both, min(most, *both.shape), niter=1)[2]


def neighbour_whitening(x: Tensor, k: int) -> Tensor:
    """A matrix that shrinks the directions in which an example differs from its neighbours.

    Neighbours are mostly of one class, so those directions carry pose, light and background.
    """
    differences = x - x[other_neighbours(x, k)].mean(dim=1)
    variances, directions = torch.linalg.eigh(differences.T @ differences / len(x))
    # Adding the mean variance keeps directions that barely vary from being blown up.
    return directions / (variances + variances.mean() + 1e-8).sqrt()


class Preparation(nn.Module):
    """Subtract the domain's centre, then apply one linear map. `options.prepare` says which."""

    source_centre: Tensor
    target_centre: Tensor
    scale: Tensor  # a matrix for "sphere", and otherwise a factor for each feature

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        for name in ("source_centre", "target_centre", "scale"):
            self.register_buffer(name, torch.empty(0))

    @property
    def width(self) -> int:
        return self.scale.shape[-1]

    def _on_sphere(self, x: Tensor) -> Tensor:
        return unit(signed_root(x) if self.options.square_root else x)

    def fit(self, source: Tensor, labels: Tensor, target: Tensor) -> None:
        options = self.options
        if options.prepare != "sphere":
            spread, mean = torch.std_mean(source, dim=0)
            standardise = options.prepare == "standardise"
            self.source_centre = self.target_centre = mean * standardise
            self.scale = torch.where((spread > 0) & standardise, 1 / spread, 1.0)
            return
        k = usable_neighbours(NEIGHBOURS, len(target), int(labels.max()) + 1)
        source, target = self._on_sphere(source), self._on_sphere(thinned(target, SAMPLE))
        self.source_centre = self.target_centre = source.mean(dim=0)
        if options.centre_domains:
            self.target_centre = target_centre(source, labels, target)
        source = unit(thinned(source, SAMPLE) - self.source_centre)
        target = unit(target - self.target_centre)
        self.scale = principal_directions(source, target, options.bottleneck)
        if options.whiten and k:
            self.scale = self.scale @ neighbour_whitening(unit(target @ self.scale), k)

    def forward(self, x: Tensor, side: str) -> Tensor:
        centre = self.source_centre if side == "source" else self.target_centre
        if self.options.prepare != "sphere":
            return (x - centre) * self.scale
        return in_batches(lambda x: unit((self._on_sphere(x) - centre) @ self.scale), x, CHUNK)
