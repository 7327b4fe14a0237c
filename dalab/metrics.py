"""Scores against target labels. Nothing that trains or rejects imports this module.

Labels and predictions are source class numbers. UNKNOWN stands for a target-private class among
the labels, and for a rejection among the predictions.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from dalab.errors import DalabError

UNKNOWN = -1
NAMES = ("accuracy", "mean_class_accuracy", "known_accuracy", "unknown_recall", "h_score")


def h_score(known_accuracy: float, unknown_recall: float) -> float:
    """The harmonic mean: high only when both are."""
    total = known_accuracy + unknown_recall
    return 2 * known_accuracy * unknown_recall / total if total else 0.0


def class_numbers(names: ArrayLike, classes: Sequence[str]) -> np.ndarray:
    """Each name's place in `classes`, or UNKNOWN."""
    number = {name: k for k, name in enumerate(classes)}
    return np.array([number.get(str(name), UNKNOWN) for name in np.asarray(names, object)], int)


def evaluate(
    labels: ArrayLike, predictions: ArrayLike, classes: Sequence[str] | None = None
) -> dict[str, float | None]:
    """All the metrics, as fractions. One that these labels leave undefined is None.

    To score class names, such as those that `run.predict` returns, pass `classes=run.classes`.
    """
    if classes is not None:
        labels, predictions = class_numbers(labels, classes), class_numbers(predictions, classes)
    truth, said = np.asarray(labels), np.asarray(predictions)
    if truth.shape != said.shape:
        raise DalabError(f"The labels have shape {truth.shape}, and the predictions {said.shape}.")
    if truth.size == 0:
        return dict.fromkeys(NAMES)
    if not (np.issubdtype(truth.dtype, np.number) and np.issubdtype(said.dtype, np.number)):
        raise DalabError(
            "Names alone do not say which classes are unknown. Pass classes=run.classes, or use "
            "dalab.audit."
        )
    right = truth == said
    present, index = np.unique(truth, return_inverse=True)
    recall = np.bincount(index, weights=right) / np.bincount(index)
    shared = present != UNKNOWN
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
