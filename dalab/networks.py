"""The networks that are trained: F and G, the discriminators, and the gradient reversal."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from dalab.config import Options

COSINE_SCALE = 15.0  # cosines lie in [−1, 1], too narrow a range for a softmax to be confident
IMPOSSIBLE = -1e4  # a logit whose probability is 0, yet which keeps sums finite


class OnSphere(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return COSINE_SCALE * normalize(x, dim=1)


class CosineClassifier(nn.Linear):
    """Only the direction of each class's weights counts, so no class wins by being longer."""

    def forward(self, features: Tensor) -> Tensor:
        return features @ normalize(self.weight, dim=1).T


class Model(nn.Module):
    """The feature extractor F (a backbone, then a bottleneck) and the classifier G."""

    present: Tensor  # the classes that the target may be given

    def __init__(self, backbone: nn.Module, width: int, n_classes: int, options: Options) -> None:
        super().__init__()
        cosine, d = options.head == "cosine", options.bottleneck
        linear = nn.Linear(width, d, bias=not cosine)
        ending: dict[str, list[nn.Module]] = {
            "batchnorm": [nn.BatchNorm1d(d), nn.ReLU()],
            "cosine": [OnSphere()],
            "linear": [],
        }
        self.backbone = backbone
        self.bottleneck = nn.Sequential(nn.Dropout(options.dropout), linear, *ending[options.head])
        self.G = CosineClassifier(d, n_classes, bias=False) if cosine else nn.Linear(d, n_classes)
        if cosine:
            nn.init.orthogonal_(linear.weight)  # a rotation: it starts by keeping every angle
        self.register_buffer("present", torch.ones(n_classes, dtype=torch.bool))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The features F(x) and the logits G(F(x))."""
        features = self.bottleneck(self.backbone(x))
        return features, self.G(features)

    def without_absent(self, target_logits: Tensor) -> Tensor:
        return target_logits.masked_fill(~self.present, IMPOSSIBLE)

    @torch.no_grad()
    def start_from(self, class_means: Tensor) -> None:
        """Begin as the nearest-mean classifier, which is already good on frozen features."""
        self.G.weight.copy_(normalize(self.eval()(class_means)[0], dim=1))


def small_cnn() -> nn.Sequential:
    """Three strided convolutions: enough for digits, and quick enough for a classroom."""
    layers: list[nn.Module] = []
    for inputs, outputs, kernel in [(3, 16, 5), (16, 32, 3), (32, 64, 3)]:
        convolution = nn.Conv2d(inputs, outputs, kernel, stride=2, padding=kernel // 2, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten())


def mlp(inputs: int, width: int, hidden_layers: int) -> nn.Sequential:
    """Fully connected layers. With none, features go straight to the bottleneck."""
    layers: list[nn.Module] = []
    for layer in range(hidden_layers):
        layers += [nn.Linear(width if layer else inputs, width), nn.BatchNorm1d(width), nn.ReLU()]
    return nn.Sequential(*layers)


class Discriminator(nn.Sequential):
    """D or D′: from features to one logit for each example, high for "source"."""

    def __init__(self, inputs: int, width: int = 128, dropout: float = 0.0) -> None:
        super().__init__(
            *(nn.Linear(inputs, width), nn.ReLU(), nn.Dropout(dropout)),
            *(nn.Linear(width, width), nn.ReLU(), nn.Dropout(dropout)),
            *(nn.Linear(width, 1), nn.Flatten(0)),
        )

    @classmethod
    def like(cls, options: Options) -> "Discriminator":
        return cls(options.bottleneck, options.discriminator_width, options.discriminator_dropout)


class ScaleGradient(torch.autograd.Function):
    """The identity on the way forward; multiplies the gradient by `scale` on the way back."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor | float) -> Tensor:
        ctx.scale = scale
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.scale * gradient, None


def reverse_gradient(x: Tensor, strength: Tensor | float = 1.0) -> Tensor:
    """What comes after this minimises the loss; what comes before maximises it."""
    return ScaleGradient.apply(x, -strength)
