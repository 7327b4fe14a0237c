"""Numbers that say how far to trust a run, from tensors. None of them reads a target label."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dalab.auto.geometry import class_means, nearest, thinned, unit
from dalab.engine.runtime import in_chunks
from dalab.losses import entropy

SAMPLE = 3000
FEW_CLASSES = 0.25  # predictions that use a smaller share of the classes suggest a collapse
NEARLY_ALL = 0.9
LOPSIDED = 0.7  # of the classes in effective use; two classes at nine to one are at 0.69


def domain_gap(source: Tensor, labels: Tensor, target: Tensor) -> float:
    """The distance between the domains' means, over the usual distance between two classes."""
    means = class_means(source, labels)
    between_classes = (2 * means.var(dim=0).sum()).sqrt()  # the root mean square over all pairs
    return float(
        (source.mean(dim=0) - target.mean(dim=0)).norm() / between_classes.clamp(min=1e-12)
    )


def effective_classes(predictions: Tensor) -> float:
    """exp(entropy) of the predicted classes' shares: K if all are used equally, 1 if one is."""
    return float(entropy(predictions.bincount()[None] / len(predictions)).exp())


def neighbour_agreement(features: Tensor, predictions: Tensor, k: int = 10) -> float:
    """How often similar examples get the same prediction, beyond chance: Cohen's κ, at most 1."""
    x, said = thinned(features, SAMPLE), thinned(predictions, SAMPLE)
    x = unit(x - x.mean(dim=0))
    asked = thinned(torch.arange(len(x)), SAMPLE // 3)
    neighbours = nearest(x[asked], x, k + 1)[1][:, 1:]  # the nearest of all is the example itself
    agreement = (said[neighbours] == said[asked, None]).float().mean()
    chance = (said.bincount() / len(said)).square().sum()
    return float((agreement - chance) / (1 - chance)) if chance < 1 else 0.0


def is_lopsided(source: Tensor, labels: Tensor, target: Tensor) -> bool:
    """Whether the nearest class means suggest that a few classes make up most of the target."""
    means = class_means(source, labels)
    centre = means.mean(dim=0)
    nearest_class = ((thinned(target, SAMPLE) - centre) @ unit(means - centre).T).argmax(dim=1)
    return effective_classes(nearest_class) < LOPSIDED * min(len(means), len(target) / 2)


def novelty_test(source: Tensor, target: Tensor) -> Callable[[Tensor], Tensor]:
    """A test for examples that are further from both domains than 99 in 100 target examples are."""
    seen, sample = unit(torch.cat([source, target])), unit(thinned(target, 512))
    # A target example's distance is from the nearest example that is not itself, or a copy.
    closest = in_chunks(lambda x: torch.where((c := x @ seen.T) < 1 - 1e-5, c, -1).amax(1), sample)
    limit = closest.quantile(0.01)
    return lambda features: nearest(unit(features), seen, 1)[0][:, 0] < limit


def of_predictions(features: Tensor, logits: Tensor, rejected: Tensor) -> dict[str, Any]:
    """The score for choosing among runs, and any signs of collapse."""
    (n, K), predictions = logits.shape, logits.argmax(dim=1)
    used, rejected_share = effective_classes(predictions), float(rejected.float().mean())
    warnings = []
    if n >= 20 and used < max(1.2, FEW_CLASSES * min(K, n)):
        warnings.append(
            f"The predictions use about {used:.1f} of the {K} classes. Unless the target really "
            "holds so few, training has collapsed: compare with source_only."
        )
    if rejected_share > NEARLY_ALL:
        warnings.append(
            f"{rejected_share:.0%} of the target was rejected as unknown. The threshold may be too "
            "high, or the domains too far apart."
        )
    return {
        "effective_classes": used,
        "selection_score": neighbour_agreement(features, predictions),
        "warnings": warnings,
    }
