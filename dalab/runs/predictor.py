"""A trained model with all that it needs to answer: scaling, D′ and the cut for "unknown"."""

import math
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from dalab import losses
from dalab.auto.adapter import Adapter
from dalab.auto.method import CosineClassifier
from dalab.auto.space import BothLayers
from dalab.config import Settings
from dalab.engine import backbones
from dalab.engine.cpu import QuickDropout, threads
from dalab.engine.features import Inputs, inference_batch
from dalab.engine.runtime import Runtime, in_chunks
from dalab.engine.scaling import Scaling
from dalab.methods import UAN, transferability
from dalab.networks import DomainSimilarity, Model, bottleneck

type Readout = dict[str, Tensor]  # a row for each example under each name


def build_model(
    options: Settings, width: int, n_classes: int, own: nn.Module | None, pretrained: bool = True
) -> Model:
    """The papers' F and G, for images (width 0) or for feature vectors."""
    backbone, outputs = backbones.trained_part(options, width, own, pretrained)
    layers = bottleneck(outputs, options)
    layers[0] = QuickDropout(options.dropout)  # here, so that `networks` holds only the papers
    return Model(backbone, layers, nn.Linear(options.bottleneck, n_classes))


def build_scaling(options: Settings, width: int) -> nn.Module:
    """The papers' recipes take their inputs as they are. `auto` whitens frozen features itself."""
    whitened = options.method == "auto" and options.regime == "frozen"
    is_scaled = options.regime in ("frozen", "table") and options.recipe != "paper" and not whitened
    return Scaling(width, options) if is_scaled else nn.Identity()


def embed(backbone: nn.Module, inputs: Inputs, runtime: Runtime) -> Tensor:
    """A backbone's outputs. Only images go to the device: the rest is too small to gain from it."""
    if isinstance(inputs, Tensor):
        return inputs if isinstance(backbone, nn.Identity) else in_chunks(backbone, inputs)
    small = inputs.side <= backbones.TINY_IMAGE
    runtime.place(backbone)
    with threads(small), nullcontext() if small else runtime.autocast():
        size = 256 if small else inference_batch(runtime.device)
        outputs = in_chunks(lambda x: backbone(x).float().cpu(), inputs, size)
    backbone.cpu()  # or every run that is kept would hold on to the GPU's memory
    return outputs


class Predictor(nn.Module):
    """For `auto`, an adapter takes the place of the bottleneck."""

    def __init__(
        self, options: Settings, scaling: nn.Module, model: Model, adapter: Adapter | None, K: int
    ) -> None:
        super().__init__()
        self.options, self.scaling, self.model, self.adapter = options, scaling, model, adapter
        self.D_prime = DomainSimilarity(K, options)
        self.cut = nn.Buffer(torch.tensor(-math.inf))
        self.eval().cpu()

    @classmethod
    def blank(cls, options: Settings, width: int, K: int, own: nn.Module | None) -> "Predictor":
        """A predictor with the right parts, for saved weights to be loaded into."""
        model, adapter = build_model(options, width, K, own, pretrained=False), None
        if options.method == "auto":
            G = CosineClassifier(torch.empty(0), torch.empty(0))
            both = BothLayers(model.backbone, model.bottleneck)
            backbone = model.backbone if options.regime == "frozen" else both
            model, adapter = Model(backbone, nn.Identity(), G), Adapter()
        return cls(options, build_scaling(options, width), model, adapter, K)

    def load(self, tensors: dict[str, Tensor]) -> None:
        for name, tensor in self.state_dict(keep_vars=True).items():
            if tensor.numel() == 0:  # a fitted statistic takes its shape from the file
                tensor.data = torch.empty_like(tensors[name])
        self.load_state_dict(tensors)

    def embed(self, inputs: Inputs, runtime: Runtime) -> Tensor:
        return embed(self.model.backbone, self.scaling(inputs), runtime)

    def head(self, x: Tensor) -> Readout:
        """The features and the logits, from the backbone's outputs or the adapter's."""
        features = in_chunks(self.model.bottleneck, x)
        return {"features": features, "logits": in_chunks(self.model.G, features)}

    def judge(self, found: Readout, side: str) -> Readout:
        """Everything else that the networks say of each example."""
        features, logits = found["features"], found["logits"]

        def signals(rows: Tensor) -> Tensor:
            Z = logits[rows]
            d, H = self.D_prime(features[rows], Z).sigmoid(), losses.normalised_entropy(Z)
            weight = transferability(Z, d, self.options, side)
            return torch.stack([d, H, weight, Z.softmax(dim=1).amax(dim=1)], dim=1)

        d, H, weight, confidence = in_chunks(signals, torch.arange(len(logits))).T
        familiarity = found.get("familiarity", weight)
        if side == "source":
            familiarity = torch.full_like(d, torch.nan)
        return {
            "features": features,
            "logits": logits,
            "confidence": confidence,
            "rejected": UAN.is_unknown(familiarity, self.cut),
            "entropy": H,
            "domain_similarity": d,
            "weight": weight,
            "familiarity": familiarity,
        }

    def read(self, inputs: Inputs, runtime: Runtime) -> Readout:
        """From new target examples to all that can be said of them."""
        x, found = self.embed(inputs, runtime), {}
        if self.adapter:
            x, found["familiarity"] = self.adapter(x)
        return self.judge(found | self.head(x), "target")
