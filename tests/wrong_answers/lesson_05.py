"""Plausible mistakes in lesson 05's exercises."""

import math

import torch
from torch.nn.functional import cross_entropy

from dalab import losses


def train(model, sgd, batches, mu, fault):
    confusion = []
    for x_s, y_s, x_t in batches:
        if fault == "two passes":
            Z_s, Z_t = model(x_s), model(x_t)
        else:
            Z_s, Z_t = model(torch.cat([x_s, x_t])).split([len(x_s), len(x_t)])
        L = losses.mcc_loss(Z_t)
        if fault != "old gradients":
            sgd.zero_grad()
        (cross_entropy(Z_s, y_s) + (L if fault == "no mu" else mu * L)).backward()
        sgd.step()
        confusion.append(L.item() * (mu if fault == "records mu L" else 1))
    return confusion


def probes_with_a_balanced_batch(loss, tries_certainty=True):
    L = loss((20 * torch.eye(3)).requires_grad_())
    if not L.requires_grad:
        return "detached"
    return "softmax twice" if tries_certainty and L > 0.1 else "sound"


WRONG = {
    "train": [
        lambda *arguments, fault=fault: train(*arguments, fault)
        for fault in ("two passes", "records mu L", "no mu", "old gradients")
    ],
    "diagnose": [
        lambda loss: "softmax twice" if loss(3 * torch.eye(3)) > 0.1 else "sound",
        lambda loss: "softmax twice" if loss(20 * torch.eye(3)) > 0.1 else "sound",
        lambda loss: probes_with_a_balanced_batch(loss, tries_certainty=False),
        probes_with_a_balanced_batch,
    ],
    "batch_size_needed": [
        lambda p, allowed: len(p),
        lambda p, allowed: math.ceil(math.log(allowed / len(p)) / math.log(1 - 1 / len(p))),
    ],
}
