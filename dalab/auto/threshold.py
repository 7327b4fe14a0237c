"""Where to cut a score, so that what falls below is "unknown". It serves w_t and `auto` alike."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from dalab.auto.geometry import nearest, thinned

UNKNOWN, NOT_CHECKED = -1, -2  # beside the class numbers, among checked labels
NOTHING = -math.inf
DOUBTFUL, CLEAR = 0.42, 0.47  # the separations at which evidence of unknowns begins, and is full


def otsu(scores: Tensor) -> float:
    """The cut that leaves the greatest variance between the two groups that it makes."""
    ordered, n = scores.sort().values, len(scores)
    if n < 2:
        return NOTHING
    below, total = torch.arange(1, n), ordered.cumsum(dim=0)[:-1]
    low, high = total / below, (ordered.sum() - total) / (n - below)
    best = ((high - low) * (below * (n - below)).sqrt()).argmax()
    return float(ordered[best] + ordered[best + 1]) / 2


def separation(features: Tensor, familiarity: Tensor) -> float:
    """How far a part of the target stands below the rest, less what chance would give.

    An odd example of a known class is unlike everything. One of an unknown class is unlike the
    classes but like its neighbours, so familiarity is measured against that likeness.
    """
    z, familiarity = thinned(features, 1000), thinned(familiarity, 1000)
    likeness = nearest(z, z, 1 + max(3, len(z) // 50))[0][:, 1:].mean(dim=1)
    v = familiarity / likeness.clamp(min=0.1)
    low = v < otsu(v)
    if not low.any():
        return 0.0
    share = low.float().mean()
    many = (share * (1 - share)).sqrt() * (1 - v[low].mean() / v[~low].mean())
    few_but_far = 1 - v.quantile(0.05) / v.quantile(0.9)
    return float(many + few_but_far / 2 - 4 / len(v) ** 0.5)


def evidence_of_unknowns(features: Tensor, familiarity: Tensor) -> float:
    """From 0 for none to 1 for clear. It rises gradually, so that a near miss costs little."""
    return float(np.interp(separation(features, familiarity), [DOUBTFUL, CLEAR], [0, 1]))


def at_share(scores: Tensor, share: float) -> float:
    """The cut below which this share of the scores lies."""
    ordered, count = scores.sort().values, min(round(share * len(scores)), len(scores) - 1)
    return float(ordered[count - 1] + ordered[count]) / 2 if count else NOTHING


def chance_of_unknown(scores: Tensor, checked: Tensor) -> Tensor:
    """Each example's probability of being unknown: a logistic curve fitted to the checked ones.

    The curve describes the label at a given score, so it holds even if the checked examples were
    chosen for their low scores. Their own share of unknowns would not.
    """
    z = (scores - otsu(scores)) / scores.std().clamp(min=1e-6)
    middle, log_slope = torch.cartesian_prod(torch.linspace(-4, 2, 61), torch.linspace(0, 3, 13)).T
    given = checked != NOT_CHECKED
    sign = torch.where(checked[given] == UNKNOWN, 1, -1)
    fit = logsigmoid(sign * log_slope.exp()[:, None] * (middle[:, None] - z[given])).sum(dim=1)
    # Where the labels leave it open, prefer a curve that turns at Otsu's cut.
    best = (fit - middle**2 / 2 - (log_slope - 1.5) ** 2 / 2).argmax()
    return torch.sigmoid(log_slope[best].exp() * (middle[best] - z))


def choose_cut(
    scores: Tensor, checked: Tensor, evidence: float | None
) -> tuple[float, float | None]:
    """The cut, and the estimated share of unknown examples: None if it cannot be told.

    Any scores can be split in two, so without labels the lower group is rejected only as far as
    there is evidence. Where there is no test (None), all of it is, as in UAN's paper.
    """
    if (checked == UNKNOWN).any():
        chance = chance_of_unknown(scores, checked)
        share = float(chance.mean())
        # Rejecting where the chance is above its mean treats both kinds of mistake alike, as the
        # H-score does. With few unknowns that would cost many known examples, hence the limit.
        return at_share(scores, min(float((chance > share).float().mean()), 2 * share)), share
    cut, least = otsu(scores), float(scores.min())
    low = scores < cut
    if evidence == 0 or (checked[low] != NOT_CHECKED).any():  # or someone saw a known one there
        return NOTHING, None
    if evidence == 1:
        return cut, float(low.float().mean())
    return cut if evidence is None else least + evidence * (cut - least), None
