"""Scores against target labels. Nothing that trains or rejects imports this module.

Labels and predictions are source class numbers. UNKNOWN stands for a target-private class among
the labels, and for a rejection among the predictions.
"""

import numpy as np
from numpy.typing import ArrayLike

UNKNOWN = -1
NAMES = ("accuracy", "mean_class_accuracy", "known_accuracy", "unknown_recall", "h_score")


def h_score(known_accuracy: float, unknown_recall: float) -> float:
    """The harmonic mean: high only when both are."""
    total = known_accuracy + unknown_recall
    return 2 * known_accuracy * unknown_recall / total if total else 0.0


def evaluate(labels: ArrayLike, predictions: ArrayLike) -> dict[str, float | None]:
    """All the metrics, as fractions. One that these labels leave undefined is None."""
    truth = np.asarray(labels)
    if truth.size == 0:
        return dict.fromkeys(NAMES)
    right = truth == np.asarray(predictions)
    classes, index = np.unique(truth, return_inverse=True)
    recall = np.bincount(index, weights=right) / np.bincount(index)
    shared = classes != UNKNOWN
    known = float(recall[shared].mean()) if shared.any() else None
    unknown = None if shared.all() else float(recall[~shared][0])
    return {
        "accuracy": float(right.mean()),
        "mean_class_accuracy": float(recall.mean()),
        "known_accuracy": known,
        "unknown_recall": unknown,
        "h_score": None if known is None or unknown is None else h_score(known, unknown),
    }


def reliability(
    confidence: ArrayLike, right: ArrayLike, bins: int = 10
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mean confidence, accuracy and share of examples in each occupied bin of confidence."""
    confidence, right = np.asarray(confidence, float), np.asarray(right, float)
    occupied = np.minimum((confidence * bins).astype(int), bins - 1)
    _, index, counts = np.unique(occupied, return_inverse=True, return_counts=True)
    return (
        np.bincount(index, confidence) / counts,
        np.bincount(index, right) / counts,
        counts / counts.sum(),
    )


def calibration_error(confidence: ArrayLike, right: ArrayLike, bins: int = 10) -> float:
    """Expected calibration error: the mean distance between confidence and accuracy."""
    mean_confidence, accuracy, share = reliability(confidence, right, bins)
    return float(share @ np.abs(mean_confidence - accuracy))
