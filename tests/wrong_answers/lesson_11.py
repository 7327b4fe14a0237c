"""Plausible wrong answers to the exercises of lesson 11."""

import math


def reports_on_every_image(right, n):
    return float(right[right[:, :n].float().mean(dim=1).argmax()].float().mean())


WRONG = {
    "chosen_accuracy": [
        reports_on_every_image,
        lambda right, n: float(right[:, n:].float().mean(dim=1).max()),
    ],
    "seeds_needed": [
        lambda gap, sd: max(2, math.ceil(2 * sd / gap)),
        lambda gap, sd: max(2, round((2 * sd / gap) ** 2)),
        lambda gap, sd: math.ceil((2 * sd / gap) ** 2),
    ],
}
