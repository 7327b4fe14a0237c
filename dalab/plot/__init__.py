"""Figures in one style. Each takes a run, a table or tensors, and returns its (first) Axes."""

from dalab.plot.curves import reliability, scores, threshold_sweep, training_curves
from dalab.plot.diagrams import architecture
from dalab.plot.distributions import (
    class_shares,
    domain_similarity,
    entropy,
    entropy_weights,
    familiarity,
    histogram,
    transferability,
)
from dalab.plot.maps import tsne
from dalab.plot.matrices import answers, class_correlation, confusion_matrix, matrix
from dalab.plot.pictures import contact_sheet, images
from dalab.plot.plane import decision_boundary
from dalab.plot.sets import label_sets
from dalab.plot.style import COLOURS, method_colour

__all__ = [
    "COLOURS",
    "answers",
    "architecture",
    "class_correlation",
    "class_shares",
    "confusion_matrix",
    "contact_sheet",
    "decision_boundary",
    "domain_similarity",
    "entropy",
    "entropy_weights",
    "familiarity",
    "histogram",
    "images",
    "label_sets",
    "matrix",
    "method_colour",
    "reliability",
    "scores",
    "threshold_sweep",
    "training_curves",
    "transferability",
    "tsne",
]
