"""Plausible mistakes in lesson 10's exercises."""

import torch


def without_student_t(P, Q, y):
    return 4 * ((P - Q)[:, :, None] * (y[:, None] - y)).sum(dim=1)


def reversed_offsets(P, Q, y):
    return -without_student_t((P - Q) / (1 + torch.cdist(y, y).square()), 0, y)


def ranked(x):
    return torch.cdist(x, x).argsort(dim=1)


def rank_by_rank(features, positions, k):
    return float((ranked(features) == ranked(positions))[:, 1 : k + 1].float().mean())


def counts_itself(features, positions, k):
    true, drawn = ranked(features)[:, :k], ranked(positions)[:, :k]
    return float((true[:, :, None] == drawn[:, None]).any(dim=2).float().mean())


def divides_by_all_others(features, positions, k):
    true, drawn = ranked(features)[:, 1 : k + 1], ranked(positions)[:, 1 : k + 1]
    return float((true[:, :, None] == drawn[:, None]).sum() / len(true) / (len(true) - 1))


WRONG = {
    "tsne_gradient": [without_student_t, reversed_offsets],
    "neighbours_kept": [rank_by_rank, counts_itself, divides_by_all_others],
}
