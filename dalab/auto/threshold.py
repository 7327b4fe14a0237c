"""Where to cut a score, so that what falls below is "unknown". It serves w_t and `auto` alike."""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

UNKNOWN, NOT_CHECKED = -1, -2  # beside the class numbers, among checked labels
CLEAR = 0.225  # the separation beyond which a low group is taken for unknown classes
NOTHING = -math.inf


def two_groups(scores: Tensor) -> tuple[float, float]:
    """The cut that best splits the scores in two (Otsu's method), and how far apart that puts them.

    The separation is the standard deviation between the groups, over the upper group's mean. It is
    large only if the lower group is both big and far down. What chance would give is taken off.
    """
    ordered, n = scores.sort().values, len(scores)
    if n < 2:
        return NOTHING, 0.0
    below, total = torch.arange(1, n), ordered.cumsum(dim=0)[:-1]
    low, high = total / below, (ordered.sum() - total) / (n - below)
    between = (high - low) * (below * (n - below)).sqrt() / n
    best = between.argmax()
    separation = between[best] / high[best].clamp(min=1e-6) - 1.5 / n**0.5
    return float(ordered[best] + ordered[best + 1]) / 2, float(separation)


def at_share(scores: Tensor, share: float) -> float:
    """The cut below which this share of the scores lies."""
    ordered, count = scores.sort().values, min(round(share * len(scores)), len(scores) - 1)
    return float(ordered[count - 1] + ordered[count]) / 2 if count else NOTHING


def chance_of_unknown(scores: Tensor, checked: Tensor) -> Tensor:
    """Each example's probability of being unknown: a logistic curve fitted to the checked ones.

    The curve describes the label at a given score, so it holds even if the checked examples were
    chosen for their low scores. Their own share of unknowns would not.
    """
    z = (scores - two_groups(scores)[0]) / scores.std().clamp(min=1e-6)
    middle, log_slope = torch.cartesian_prod(torch.linspace(-4, 2, 61), torch.linspace(0, 3, 13)).T
    given = checked != NOT_CHECKED
    sign = torch.where(checked[given] == UNKNOWN, 1, -1)
    fit = logsigmoid(sign * log_slope.exp()[:, None] * (middle[:, None] - z[given])).sum(dim=1)
    # Where the labels leave it open, prefer a curve that turns at the two groups' own cut.
    best = (fit - middle**2 / 2 - (log_slope - 1.5) ** 2 / 2).argmax()
    return torch.sigmoid(log_slope[best].exp() * (middle[best] - z))


def choose_cut(scores: Tensor, checked: Tensor, is_clear: bool) -> tuple[float, float | None]:
    """The cut, and the estimated share of unknown examples: None if it cannot be told.

    Any scores can be split in two, so without labels there is a cut only if the evidence is clear.
    """
    if (checked == UNKNOWN).any():
        chance = chance_of_unknown(scores, checked)
        share = float(chance.mean())
        # Rejecting where the chance is above its mean treats both kinds of mistake alike, as the
        # H-score does. With few unknowns that would cost many known examples, hence the limit.
        return at_share(scores, min(float((chance > share).float().mean()), 2 * share)), share
    cut = two_groups(scores)[0]
    low = scores < cut
    if not is_clear or (checked[low] != NOT_CHECKED).any():  # or someone saw a known one there
        return NOTHING, None
    return cut, float(low.float().mean())
