"""Plausible wrong answers to the exercises of lesson 08."""


def ideal_similarity(source_counts, target_counts):
    """Uses counts, so the larger domain wins."""
    return source_counts / (source_counts + target_counts)


def effective_size(raw_weights):
    """Forgets to rescale."""
    return float(raw_weights.sum() ** 2 / raw_weights.square().sum())
