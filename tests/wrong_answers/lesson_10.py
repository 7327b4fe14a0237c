"""Plausible mistakes in lesson 10's exercises."""

import torch


def tsne_gradient(P, Q, y):
    """Leaves out the Student's t factor."""
    return 4 * ((P - Q)[:, :, None] * (y[:, None] - y)).sum(dim=1)


def neighbours_kept(features, positions, k):
    """Compares the neighbours rank by rank."""
    true, drawn = (torch.cdist(x, x).argsort(dim=1)[:, 1 : k + 1] for x in (features, positions))
    return float((true == drawn).float().mean())
