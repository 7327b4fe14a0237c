"""Plausible mistakes in lesson 04's exercises."""

import torch

from dalab import losses


def mcc_with(weights):
    """The loss, with another rule from the probabilities to the weights."""

    def mcc(Z, T):
        Y = (Z / T).softmax(dim=1)
        C = losses.class_confusion(Y, weights(Y))
        return losses.off_diagonal_mean(losses.category_normalisation(C))

    return mcc


WRONG = {
    "share_of_weight": [lambda s, K: s / K / (s / K + 1 - s), lambda s, K: s * (1 + 1 / K) / 2],
    "mcc": [
        lambda Z, T: losses.mcc_loss(Z, 1),
        lambda Z, T: losses.mcc_loss(Z, T, weighting=False),
        lambda Z, T: losses.mcc_loss(Z, T, normalisation=False),
        lambda Z, T: losses.mcc_loss(Z, T) * Z.shape[1],
        lambda Z, T: losses.mcc_loss(Z.detach(), T),
        mcc_with(lambda Y: torch.exp(-losses.entropy(Y)).detach()),
        mcc_with(lambda Y: 1 + torch.exp(-losses.entropy(Y))),
        mcc_with(lambda Y: 1 + (Y * Y.log()).sum(dim=1).exp().detach()),
    ],
    "mcc_without_matrix": [
        lambda Y, W: 1 - (W[:, None] * Y.square()).sum() / W.sum(),
        lambda Y, W: 1 - ((W[:, None] * Y.square()).sum(dim=0) / Y.sum(dim=0)).mean(),
    ],
}
