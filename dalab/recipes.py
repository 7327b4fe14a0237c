"""The hyperparameters: ours for each kind of input, and the papers'.

No recipe knows the dataset's name or the setting.
"""

import math
from typing import Any, Literal

from dalab.config import Options

# What is trained: a head on frozen features, an MLP on a few raw measurements, a small CNN from
# scratch, or a pretrained backbone.
Regime = Literal["frozen", "points", "scratch", "pretrained"]

# Where features are learned, the head, T and μ are those of the MCC paper.
_LEARNED = {"head": "batchnorm", "dropout": 0.0, "temperature": 2.5, "mu": 1.0, "agreement": 0.0}
_LEARNED |= {"prepare": "none", "label_smoothing": 0.1, "warm_up": 0.3, "absent_gate": 0.3}
_LEARNED |= {"least_strays": 0.15}  # features fitted to the source leave more of a target astray

DEFAULT: dict[Regime, dict[str, Any]] = {
    "frozen": {},  # the values in `Options`
    "points": _LEARNED
    | {"prepare": "standardise", "hidden_layers": 2, "bottleneck": 64, "precision": "float32"},
    "scratch": _LEARNED | {"batch_size": 64, "bottleneck": 128, "augment": "shift"},
    "pretrained": _LEARNED
    | {"steps": 2000, "batch_size": 36, "lr": 0.005, "lr_decay": 2.0, "augment": "crop"},
}

# The methods as their papers have them: all that we add to the losses, switched off.
PLAIN: dict[str, Any] = {"warm_up": 0.0, "agreement": 0.0, "drop_absent": False}

_PAPER = PLAIN | {"prepare": "none", "head": "batchnorm", "dropout": 0.0, "label_smoothing": 0.0}
_PAPER_MCC = _PAPER | {
    "steps": 10_000,
    "batch_size": 36,
    "lr": 0.005,
    "lr_decay": 10.0,  # 0.001 a step
    "weight_decay": 1e-3,
    "bottleneck": 1024,
    "balanced": False,
    "temperature": 2.5,
    "mu": 1.0,
}
_PAPER_ADVERSARIAL = _PAPER | {
    "steps": 20_000,
    "lr_decay": 20.0,  # 0.001 a step
    "bottleneck": 256,
    "discriminator_width": 1024,
    "lam": 1.0,
    "lam_ramp": 0.5,  # 10,000 steps
}
PAPER: dict[str, dict[str, Any]] = {
    "mcc": _PAPER_MCC,
    "source_only": _PAPER_MCC,
    "dann": _PAPER_ADVERSARIAL
    | {"batch_size": 32, "lr": 0.01, "weight_decay": 1e-3, "balanced": False},
    "uan": _PAPER_ADVERSARIAL
    | {
        "batch_size": 36,
        "lr": 0.001,
        "weight_decay": 5e-4,
        "head": "linear",
        "discriminator_dropout": 0.5,
        "source_temperature": 10.0,
        "balanced": True,
        "joint_forward": False,
    },
}


def default_threshold(method: str, recipe: str | None) -> str | float:
    if "uan" not in method.split("+"):
        return "none"
    return -0.5 if recipe == "paper" else "auto"


def with_recipe(options: Options, regime: Regime, n_classes: int) -> Options:
    """Fill in what the user left out."""
    recipe = DEFAULT[regime].copy()
    recipe["threshold"] = default_threshold(options.method, options.recipe)
    if regime == "frozen":
        # A batch has to reach every class for MCC to see their confusion, and G needs room for all.
        size = min(2 ** math.ceil(math.log2(n_classes)), 1024)
        recipe |= {"batch_size": max(128, size), "bottleneck": max(256, size // 2)}
    if "mcc" not in options.method.split("+"):
        recipe |= {"agreement": 0.0, "drop_absent": False}
    if options.recipe == "paper":
        recipe |= PAPER[options.method]
    return Options(**recipe | options.model_dump(exclude_unset=True))
