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
    "ideal_similarity": [
        lambda n_s, n_t: n_s / (n_s + n_t),
        lambda n_s, n_t: n_t / n_t.sum() / (n_s / n_s.sum() + n_t / n_t.sum()),
        lambda n_s, n_t: n_s.sign() / (n_s.sign() + n_t.sign()),
    ],
    "uan_weights": [
        lambda *given: weights(*given, T=1),
        lambda *given: weights(*given, sign=-1),
        lambda *given: weights(*given, d=lambda score: score),
        lambda *given: weights(*given, rescale=lambda w: w),
        lambda *given: weights(*given, rescale=lambda w: (w - w.min()) / (w - w.min()).mean()),
    ],
}
