"""Means and nearest neighbours of feature vectors, in memory that grows only with their number."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from dalab.runtime import in_batches

BANK_SIZE = 8192  # neighbours are sought among at most this many examples
CHUNK = 256


def unit(x: Tensor) -> Tensor:
    """Each row at length 1, so that a dot product is a cosine."""
    return normalize(x, dim=1)


def thinned(x: Tensor, most: int = BANK_SIZE) -> Tensor:
    """At most this many rows, evenly spaced."""
    return x if len(x) <= most else x[torch.arange(most) * len(x) // most]


def class_means(x: Tensor, labels: Tensor, n_classes: int) -> Tensor:
    totals = x.new_zeros(n_classes, x.shape[1]).index_add_(0, labels, x)
    return totals / labels.bincount(minlength=n_classes).clamp(min=1)[:, None]


def nearest(x: Tensor, bank: Tensor, k: int) -> Tensor:
    """For each unit row of `x`, the k closest rows of `bank`, closest first: N x k numbers."""
    return in_batches(lambda rows: (rows @ bank.T).topk(min(k, len(bank))).indices, x, CHUNK)


def other_neighbours(x: Tensor, k: int) -> Tensor:
    """Each unit row's k closest other rows of `x`, from a sample of them if there are very many."""
    sample = thinned(torch.arange(len(x)))
    return sample[nearest(x, x[sample], k + 1)[:, 1:]]


def usable_neighbours(k: int, n: int, n_classes: int) -> int:
    """At most k: no more than one of n examples can expect classmates, and few in a tiny target."""
    return max(0, min(k, n // n_classes - 1, n // 32))
