"""Plausible mistakes in lesson 06's exercises."""

from torch.nn.functional import cross_entropy

import dalab


def mean_over_targets(right, domain):
    """The pooled accuracy."""
    return float(right.float().mean())


def seem_absent(Y):
    """Takes a rare class for an absent one."""
    return Y.mean(dim=0) < 0.2


class PseudoLabels(dalab.Method):
    """Averages over the confident examples, of which there may be none."""

    def loss(self, batch):
        confidence, guess = batch.target_logits.softmax(dim=1).max(dim=1)
        return cross_entropy(batch.target_logits[confidence >= 0.8], guess[confidence >= 0.8])
