"""Plausible mistakes in lesson 05's exercises."""

import torch
from torch.nn.functional import cross_entropy

from dalab import losses


def mcc_step(F, G, x_s, y_s, x_t, T, mu, lr):
    """Never clears the gradients."""
    Z_s, Z_t = G(F(torch.cat([x_s, x_t]))).split([len(x_s), len(x_t)])
    (cross_entropy(Z_s, y_s) + mu * losses.mcc_loss(Z_t, T)).backward()
    with torch.no_grad():
        for parameter in [*F.parameters(), *G.parameters()]:
            parameter -= lr * parameter.grad


def expected_missing(p, B):
    """Takes the classes to be equally common."""
    return len(p) * (1 - 1 / len(p)) ** B


def repaired_and_broken(before, after, labels):
    """Counts every change to a wrong answer as a breakage."""
    changed = before != after
    return int((changed & (after == labels)).sum()), int((changed & (after != labels)).sum())
