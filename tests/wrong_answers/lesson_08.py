"""Plausible wrong answers to the exercises of lesson 08."""

import torch

from dalab import losses


def weights(
    Z_s, Z_t, score_s, score_t, T=10, sign=1, d=torch.sigmoid, rescale=losses.rescale_weights
):
    """Right with its defaults. Each wrong answer changes one."""
    w_s = sign * (losses.normalised_entropy(Z_s, T) - d(score_s))
    return rescale(w_s), rescale(d(score_t) - losses.normalised_entropy(Z_t))


WRONG = {
    "unknown_share": [
        lambda n, d: float((n / n.sum() * (1 - d) / d).sum()),
        lambda n, d: float(1 - (n * (1 - d) / d).sum()),
        lambda n, d: float(1 - ((1 - d) / d).mean()),
        lambda n, d: float(1 - (n / n.sum() * d / (1 - d)).sum()),
        lambda n, d: float(1 - d.mean()),
    ],
    "uan_weights": [
        lambda *given: weights(*given, T=1),
        lambda *given: weights(*given, sign=-1),
        lambda *given: weights(*given, d=lambda score: score),
        lambda *given: weights(*given, rescale=lambda w: w),
        lambda *given: weights(*given, rescale=lambda w: (w - w.min()) / (w - w.min()).mean()),
    ],
}
