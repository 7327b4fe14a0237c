"""Which source classes the target lacks, judged without its labels.

MCC gives every class's row the same weight, so it pays to hand an absent class some confident
examples. Dropping such classes from the target's logits removes that temptation.
"""

import torch
from torch import Tensor

from dalab.config import Options

SAMPLE = 2048
LEAST_TRAINING = 80  # steps; to a network that has barely begun, most classes seem absent


def seem_absent(logits: Tensor, likeness: Tensor | None = None) -> Tensor:
    """A mask of the classes whose target examples, taken together, look more like another class.

    `likeness` (N x K) says how much each example looks like each class. Left out, it is the
    prediction itself, and this asks which rows of the class correlation peak off the diagonal.
    """
    Y = logits.softmax(dim=1)
    looks_like = (Y.T @ (Y if likeness is None else likeness)).argmax(dim=1)
    return (looks_like != torch.arange(len(looks_like))) | (Y.sum(dim=0) == 0)


def still_present(absent: Tensor, options: Options) -> Tensor:
    """Drop the classes only if many fail together: a few that fail are just hard ones."""
    convincing = max(2, options.absent_gate * len(absent)) <= absent.sum() < len(absent)
    return ~absent if convincing else torch.ones_like(absent)


def steps_to_test(options: Options, frozen: bool) -> set[int]:
    """Test when the warm-up ends. Later, MCC starves hard classes, and they would seem absent."""
    first = options.warm_up or 0.2
    if not options.drop_absent:
        return set()
    if frozen:  # each verdict sharpens the next
        return {max(1, round((first + 0.07 * k) * options.steps)) for k in range(6)}
    # Learned features adapt to a verdict, so asking again would drop class after class.
    return {max(LEAST_TRAINING, round(first * options.steps))}
