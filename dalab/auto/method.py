"""`auto`: a classifier that starts from the class means, and MCC held close to that start."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dalab import losses
from dalab.auto import space
from dalab.auto.geometry import unit
from dalab.methods import Batch, Method, Terms

SCALE = 25.0  # cosines lie in [−1, 1], too narrow a range for a softmax to be confident
SHARE_POWER = 0.75  # 0 would give MCC's equal rows, and 1 would leave a rare class no say
ENOUGH = 8  # target examples of each class, for the classifier to learn at its full rate
HOLD = 0.2  # the weight of the term that holds the predictions near the first guess


def rate_factor(n_target: int, n_classes: int) -> float:
    """What the learning rate is multiplied by. On a thin target, training would only fit noise."""
    return min(1, n_target / n_classes / ENOUGH) ** 2


class CosineClassifier(nn.Module):
    """G. Only the direction of each class's weights counts, so no class wins by being longer.

    Its bias is the logarithm of each class's estimated count, believed to the degree `trust`.
    """

    def __init__(self, prototypes: Tensor, counts: Tensor, trust: float = space.PRIOR) -> None:
        super().__init__()
        self.weight = nn.Parameter(prototypes.clone())
        self.bias = nn.Buffer(trust * counts.log1p() / space.SHARPNESS)

    def forward(self, features: Tensor) -> Tensor:
        return SCALE * (features @ unit(self.weight).T + self.bias)


class Auto(Method):
    """MCC, with UAN's remedy for classes that are not shared: weigh both sides by transferability.

    MCC's mean over rows gives every class the same claim on the target, present or not. Here a
    row counts by a power of its class's share, and an example by how familiar it looks.
    """

    def __init__(self, G: CosineClassifier, anchors: Tensor, counts: Tensor) -> None:
        super().__init__()
        self.start, self.bias = nn.Buffer(G.weight.detach().clone()), nn.Buffer(G.bias.clone())
        self.anchors = nn.Buffer(anchors)
        self.w_s = nn.Buffer(counts**SHARE_POWER / (counts**SHARE_POWER).sum())

    def loss(self, batch: Batch) -> Terms:
        x, Z = batch.target_features, batch.target_logits
        Y = losses.temperature_softmax(Z, self.options.temperature)
        w_t = (x @ self.anchors.T).amax(dim=1).clamp(min=1e-3)
        W = w_t * losses.entropy_weights(losses.entropy(Y))
        first_guess = torch.softmax(space.SHARPNESS * (x @ self.start.T + self.bias), dim=1)
        return {
            "mcc": self.options.mu * self.w_s @ losses.confusion_by_class(Y, W),
            "hold": HOLD * cross_entropy(Z / self.options.temperature, first_guess),
        }
