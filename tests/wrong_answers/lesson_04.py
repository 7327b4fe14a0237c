"""Plausible mistakes in lesson 04's exercises."""

import torch


def smoothed_weights(Y, alpha):
    """Makes the weights sum to 1, not to B."""
    certainty = alpha + torch.xlogy(Y, Y).sum(dim=1).exp()
    return certainty / certainty.sum()


def mcc_without_matrix(Y, W):
    """Normalises the whole matrix, not each row."""
    return 1 - (W[:, None] * Y.square()).sum() / W.sum()
