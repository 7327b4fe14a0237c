"""The hyperparameters: ours for each kind of input, and the papers'.

No recipe knows the dataset's name or the setting.
"""

from typing import Any, Literal

from dalab.config import Options

# What is trained: a head on frozen features, an MLP on a few raw measurements, a small CNN from
# scratch, or a pretrained backbone.
Regime = Literal["frozen", "points", "scratch", "pretrained"]

UNPREPARED = {"unit_length": False, "centre_domains": False, "neighbours": 0}

DEFAULT: dict[Regime, dict[str, Any]] = {
    "frozen": {},  # the values in `Options`
    "points": UNPREPARED
    | {"hidden_layers": 2, "bottleneck": 64, "dropout": 0.0, "lr": 0.05, "precision": "float32"},
    "scratch": UNPREPARED
    | {"batch_size": 64, "lr": 0.05, "bottleneck": 128, "dropout": 0.0, "augment": "shift"},
    "pretrained": UNPREPARED
    | {"steps": 2000, "batch_size": 36, "lr": 0.005, "lr_decay": 2.0, "dropout": 0.0}
    | {"augment": "crop"},
}

# Everything that we add to the papers, switched off.
PLAIN = UNPREPARED | {"label_smoothing": 0.0, "dropout": 0.0, "mu_ramp": 0.0}

_PAPER_MCC = PLAIN | {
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
_PAPER_ADVERSARIAL = PLAIN | {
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
        "bare_bottleneck": True,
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


def with_recipe(options: Options, regime: Regime) -> Options:
    """Fill in what the user left out."""
    recipe = DEFAULT[regime] | {"threshold": default_threshold(options.method, options.recipe)}
    if options.recipe == "paper":
        recipe |= PAPER[options.method]
    return Options(**recipe | options.model_dump(exclude_unset=True))
