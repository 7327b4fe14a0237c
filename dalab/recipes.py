"""Each method's hyperparameters, and which options it reads. Nothing slow is imported.

No recipe knows the dataset's name or the setting.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

from dalab.config import Options, Regime, Settings, check_options
from dalab.errors import DalabError, unknown

_SIGNALS = {"weigh_by_entropy", "weigh_by_similarity"}  # they also shape any method's w_t
_ADAPTING = {"joint_forward"} | _SIGNALS
# The built-in methods, each with those of its options that some other method ignores.
METHODS = {
    "auto": {"mu", "temperature"},
    "source_only": _SIGNALS,
    "mcc": _ADAPTING | {"mu", "temperature", "entropy_weighting", "category_normalisation"},
    "dann": _ADAPTING | {"lam"},
    "uan": _ADAPTING | {"lam", "source_weighting", "target_weighting"},
}

# The head, the optimiser and the length of training: the same for every paper's method.
_LEARNED: dict[str, Any] = {"lr": 0.05, "label_smoothing": 0.1, "dropout": 0.0}
_LEARNED |= {"d_prime_reads": "features", "d_prime_noise": 0.3}
DEFAULT: dict[Regime, dict[str, Any]] = {
    "frozen": {"discriminator_width": 16},  # and the values in `Options`
    "table": _LEARNED | {"hidden_layers": 2, "bottleneck": 64, "precision": "float32"},
    "scratch": _LEARNED | {"batch_size": 64, "bottleneck": 128, "augment": "shift"},
    "pretrained": _LEARNED  # the first fifth of MCC's recipe
    | {"steps": 2000, "batch_size": 36, "lr": 0.005, "bottleneck": 1024}
    | {"label_smoothing": 0.0, "augment": "crop"},
}

# How `auto` trains its classifier, which starts from the class means and has little left to learn.
AUTO_HEAD: dict[str, Any] = {
    "steps": 60,
    "batch_size": 512,
    "lr": 0.2,
    "lr_decay": 0.0,
    "weight_decay": 0.0,
    "label_smoothing": 0.0,
    "precision": "float32",
}

_PAPER: dict[str, Any] = {"label_smoothing": 0.0, "dropout": 0.0, "discriminator_dropout": 0.0}
_PAPER |= {"d_prime_reads": "features", "d_prime_noise": 0.0, "discriminator_width": 64}
_PAPER_MCC = _PAPER | {
    "steps": 10_000,
    "batch_size": 36,
    "lr": 0.005,
    "bottleneck": 1024,
    "balanced": False,
}
_PAPER_ADVERSARIAL = _PAPER | {
    "steps": 20_000,
    "bottleneck": 256,
    "discriminator_width": 1024,
}
PAPER: dict[str, dict[str, Any]] = {
    "mcc": _PAPER_MCC,
    "source_only": _PAPER_MCC,
    "dann": _PAPER_ADVERSARIAL | {"batch_size": 32, "lr": 0.01, "balanced": False},
    "uan": _PAPER_ADVERSARIAL
    | {
        "batch_size": 36,
        "lr": 0.001,
        "weight_decay": 5e-4,
        "head": "linear",
        "discriminator_dropout": 0.5,
        "joint_forward": False,
    },
}


def method_terms(method: str) -> list[str]:
    """The terms of a name such as "dann+mcc" or "uan+mine:Entropy(weight=0.3)"."""
    outside_brackets = r"\+(?![^(]*\))"
    terms = [term.strip() for term in re.split(outside_brackets, method)]
    terms = [term if ":" in term else term.lower() for term in terms]
    for term in terms:
        if ":" not in term and term not in METHODS:
            raise unknown("method", term, [*METHODS, "module:Class"])
    if len(set(terms)) < len(terms):
        raise DalabError(f"The method {method!r} names a term twice.")
    if "auto" in terms and len(terms) > 1:
        raise DalabError(f"auto is a whole method, and adds to no other, as it does in {method!r}.")
    return terms


def ignored_by(method: str) -> set[str]:
    """The options that would do nothing. A user's own method may read any."""
    special = set().union(*METHODS.values())
    return special.difference(*(METHODS.get(term, special) for term in method_terms(method)))


def check_request(given: Mapping[str, Any]) -> Options:
    """A user's options, checked as far as they can be without the task."""
    options = check_options(given)
    method = "+".join(method_terms(options.method))
    if options.recipe == "paper" and method not in PAPER:
        raise DalabError(
            f"No paper gives a recipe for {method}. Name a method that has one "
            f"({', '.join(PAPER)}), or use the default recipe."
        )
    if options.unknown_share is not None and given.get("threshold", "auto") != "auto":
        raise DalabError("unknown_share sets the threshold: give one or the other.")
    refuse_unused(options, check_options({}), ignored_by(method), f"the method {method}")
    return options.model_copy(update={"method": method})


def refuse_unused(options: Options, defaults: Options, unused: set[str], user: str) -> None:
    for name in sorted(unused & options.model_fields_set):
        if getattr(options, name) != getattr(defaults, name):
            raise DalabError(f"The option {name} does nothing for {user}. Leave it out.")


def default_threshold(options: Options) -> str | float:
    """A method rejects unasked only if rejecting is a part of it."""
    if options.unknown_share is not None:
        return "auto"
    if options.method == "uan" and options.recipe == "paper":
        return -0.5
    return "auto" if {"auto", "uan"} & set(method_terms(options.method)) else "none"


def recipe_for(options: Options, regime: Regime, n_classes: int) -> dict[str, Any]:
    """The values for whatever the user left out."""
    recipe: dict[str, Any] = {"regime": regime, "threshold": default_threshold(options)}
    recipe |= DEFAULT[regime]
    if options.method == "auto":  # its classifier always reads frozen features, in the end
        recipe = {name: value for name, value in recipe.items() if not name.startswith("d_prime")}
    if regime == "frozen" and options.method == "auto":
        recipe |= AUTO_HEAD | {"precision": "auto"}  # which is then the backbone's alone
    elif regime == "frozen":
        # A batch has to reach every class for MCC to see their confusion, and G needs room for all.
        size = min(2 ** math.ceil(math.log2(n_classes)), 1024)
        recipe |= {"batch_size": max(128, size), "bottleneck": max(256, size // 2)}
    if options.recipe == "paper":
        recipe |= PAPER[options.method]
        if options.method == "uan" and regime == "pretrained":
            recipe["augment"] = "mirror"  # its authors crop without resizing
    if options.recipe == "paper" or regime == "pretrained":
        # Both papers decay by the step, so a shorter run is the start of theirs. Squeezing the
        # whole decay into it would lose most of MCC's gain, which comes late.
        steps = options.steps if "steps" in options.model_fields_set else recipe["steps"]
        recipe["lr_decay"] = steps / 1000
    return recipe


def with_recipe(options: Options, regime: Regime, n_classes: int) -> Settings:
    recipe = recipe_for(options, regime, n_classes)
    unused = {"augment"} if regime in ("frozen", "table") else {"hidden_layers"}
    if regime == "frozen" and options.method == "auto":
        unused |= {"head", "dropout", "hidden_layers"}
    refuse_unused(options, Settings(**recipe), unused, f"{options.method} on these inputs")
    return Settings(**recipe | options.model_dump(exclude_unset=True))
