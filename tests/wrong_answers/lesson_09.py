"""Plausible wrong answers to the exercises of lesson 09."""

import torch
from torch.nn.functional import cross_entropy

from dalab import losses, metrics
from dalab.networks import reverse_gradient


def attached(w):
    return (w - w.min()) / (w - w.min()).mean()


def step(net, x_s, y_s, x_t, lam, lr, mistake):
    f_s, f_t = net.F(x_s), net.F(x_t)
    Z_s, Z_t = net.G(f_s), net.G(f_t)
    prime = net.D_prime(f_s.detach()), net.D_prime(f_t.detach())
    d_s, d_t = (score.sigmoid().detach() for score in prime)
    rescale = attached if mistake == "weights not detached" else losses.rescale_weights
    w_s = rescale(losses.normalised_entropy(Z_s, 1 if mistake == "T = 1" else 10) - d_s)
    w_t = rescale(d_t - losses.normalised_entropy(Z_t))
    strength = -lam if mistake == "F helps D" else lam
    E_D = losses.domain_loss(*(net.D(reverse_gradient(f, strength)) for f in (f_s, f_t)), w_s, w_t)
    E_D_prime = losses.domain_loss(*prime, *((w_s, w_t) if mistake == "D′ weighted" else ()))
    (cross_entropy(Z_s, y_s) + E_D + E_D_prime).backward()
    torch.optim.SGD(net.parameters(), lr).step()


def best(w_t, best_class, truth, mean=metrics.h_score, by_class=True, thresholds=None):
    """Right with its defaults. Each wrong answer changes one."""
    scores = []
    for w0 in w_t if thresholds is None else thresholds:
        said = torch.where(w_t < w0, -1, best_class)
        found = metrics.evaluate(truth, said)
        by_example = float((said == truth)[truth >= 0].float().mean())
        known = found["known_accuracy"] if by_class else by_example
        scores.append(mean(known, found["unknown_recall"]))
    return max(scores)


MISTAKES = ("D′ weighted", "weights not detached", "T = 1", "F helps D")
WRONG = {
    "uan_step": [lambda *a, m=m, **k: step(*a, **k, mistake=m) for m in MISTAKES],
    "best_h_score": [
        lambda *given: best(*given, thresholds=[0.0]),
        lambda *given: best(*given, by_class=False),
        lambda *given: best(*given, mean=lambda a, b: (a + b) / 2),
        lambda *given: best(*given, thresholds=torch.linspace(-1, 1, 41)),
    ],
}
