"""The papers' networks: F and G, the discriminators D and D′, and the gradient reversal."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from dalab.config import Settings

LENGTH = 4.0  # of what a D′ with noise reads; at length 1 it learns too slowly to keep up with G


class Model(nn.Module):
    """The feature extractor F (a backbone, then a bottleneck) and the classifier G."""

    def __init__(self, backbone: nn.Module, bottleneck: nn.Module, G: nn.Module) -> None:
        super().__init__()
        self.backbone, self.bottleneck, self.G = backbone, bottleneck, G

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The features F(x) and the logits G(F(x))."""
        features = self.bottleneck(self.backbone(x))
        return features, self.G(features)


def bottleneck(inputs: int, options: Settings) -> nn.Sequential:
    """One linear layer, as in UAN. MCC follows it with BatchNorm and ReLU."""
    layers = nn.Sequential(nn.Dropout(options.dropout), nn.Linear(inputs, options.bottleneck))
    if options.head == "batchnorm":
        layers.extend([nn.BatchNorm1d(options.bottleneck), nn.ReLU()])
    return layers


class Discriminator(nn.Sequential):
    """From features to one logit for each example, high for "source"."""

    def __init__(self, inputs: int, width: int = 128, dropout: float = 0.0) -> None:
        super().__init__(
            *(nn.Linear(inputs, width), nn.ReLU(), nn.Dropout(dropout)),
            *(nn.Linear(width, width), nn.ReLU(), nn.Dropout(dropout)),
            *(nn.Linear(width, 1), nn.Flatten(0)),
        )


class DomainSimilarity(nn.Module):
    """D′: a discriminator that only measures. The sigmoid of its output is d′.

    In the paper it reads the features F(x) as they are. On a small dataset it then learns the
    examples by heart, and d′ is 1 on all the source and 0 on all the target. So the `default`
    recipe adds noise, and on frozen features has it read the predictions.
    """

    def __init__(self, n_classes: int, options: Settings) -> None:
        super().__init__()
        self.reads, self.noise = options.d_prime_reads, options.d_prime_noise
        inputs = options.bottleneck if self.reads == "features" else n_classes
        self.network = Discriminator(
            inputs, options.discriminator_width, options.discriminator_dropout
        )

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        # The predictions are softened, so that the runners-up show.
        x = features if self.reads == "features" else torch.softmax(logits / 2, dim=1)
        x = x.detach()  # or F would learn to fool D′, as it does D
        if self.noise:
            x = LENGTH * normalize(x)  # so that the noise means the same in every network
        if self.noise and self.training:
            x = x + self.noise * torch.randn_like(x)
        return self.network(x).float()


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
