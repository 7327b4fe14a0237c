"""Means and nearest neighbours of feature vectors, in memory that grows only with their number."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from dalab.engine.runtime import in_chunks

SAMPLE = 4096  # examples from a domain: plenty to fit a covariance, or to find neighbours among


def unit(x: Tensor) -> Tensor:
    """Each row at length 1, so that a dot product is a cosine."""
    return normalize(x, dim=-1)


def thinned(x: Tensor, most: int = SAMPLE) -> Tensor:
    """At most this many rows, evenly spaced."""
    return x if len(x) <= most else x[torch.arange(most) * len(x) // most]


def class_means(x: Tensor, labels: Tensor, n_classes: int = 0) -> Tensor:
    counts = labels.bincount(minlength=n_classes)
    totals = x.new_zeros(len(counts), x.shape[1]).index_add_(0, labels, x)
    return totals / counts.clamp(min=1)[:, None]


def nearest(x: Tensor, among: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """For each unit row of `x`, the cosines and the numbers of the k closest rows of `among`."""
    k = min(k, len(among))
    both = in_chunks(lambda rows: torch.cat((rows @ among.T).topk(k), dim=1), x)
    return both[:, :k], both[:, k:].long()


def other_neighbours(x: Tensor, k: int) -> Tensor:
    """The numbers of each unit row's k closest other rows."""
    return nearest(x, x, k + 1)[1][:, 1:]
