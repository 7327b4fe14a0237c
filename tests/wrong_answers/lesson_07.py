"""Plausible wrong answers to the exercises of lesson 07."""


def reverse(x, strength):
    """Has the right gradient, but changes the value too."""
    return -strength * x


def accuracy_ceiling(source_shares, target_shares):
    """Counts only the classes that are missing altogether."""
    return float(source_shares[target_shares > 0].sum())
