"""Plausible wrong answers to the exercises of lesson 11."""

import math


def chosen_accuracy(right, n):
    """Reports on every image, including those that chose the winner."""
    return float(right[right[:, :n].float().mean(dim=1).argmax()].float().mean())


def seeds_needed(gap, sd):
    """Takes the standard error to fall as 1 / n."""
    return max(2, math.ceil(2 * sd / gap))
