"""Plausible wrong answers to the exercises of lesson 11."""

import math


def first_of_a_tie(right):
    winners = (right.sum(dim=1, keepdim=True) - right.int()).argmax(dim=0)
    return float(right[winners, range(len(winners))].float().mean())


def splits_in_half(right):
    n = right.shape[1] // 2
    return float(right[right[:, :n].sum(dim=1).argmax(), n:].float().mean())


WRONG = {
    "chosen_accuracy": [
        lambda right: float(right.float().mean(dim=1).max()),
        lambda right: float(right.float().mean()),
        first_of_a_tie,
        splits_in_half,
    ],
    "seeds_needed": [
        lambda gap, sd: max(2, math.ceil(2 * sd / gap)),
        lambda gap, sd: max(2, round((2 * sd / gap) ** 2)),
        lambda gap, sd: math.ceil((2 * sd / gap) ** 2),
    ],
}
