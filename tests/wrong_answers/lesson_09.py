"""Plausible wrong answers to the exercises of lesson 09."""

import torch
from torch.nn.functional import cross_entropy

from dalab import losses


def uan_step(net, x_s, y_s, x_t, lam, lr):
    """Descends the plain sum, so F helps D instead of fooling it."""
    f_s, f_t = net.F(x_s), net.F(x_t)
    Z_s, Z_t = net.G(f_s), net.G(f_t)
    prime_s, prime_t = net.D_prime(f_s.detach()), net.D_prime(f_t.detach())
    w_s = losses.rescale_weights(losses.normalised_entropy(Z_s, 10) - prime_s.sigmoid())
    w_t = losses.rescale_weights(prime_t.sigmoid() - losses.normalised_entropy(Z_t))
    E_D = losses.domain_loss(net.D(f_s), net.D(f_t), w_s, w_t)
    (cross_entropy(Z_s, y_s) + E_D + losses.domain_loss(prime_s, prime_t)).backward()
    torch.optim.SGD(net.parameters(), lr).step()


def threshold_for(w_t, share):
    """Cuts the range, and not the ranks."""
    return float(w_t.min() + share * (w_t.max() - w_t.min()))
