"""A trained model with all that it needs to answer: preparation, D′ and the rule for "unknown"."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn

from dalab import backbones, losses
from dalab.config import Options
from dalab.features import inference_batch
from dalab.geometry import CHUNK
from dalab.inputs import Inputs
from dalab.methods import transferability
from dalab.networks import Discriminator, Model
from dalab.preparation import Preparation
from dalab.rejection import Familiarity
from dalab.runtime import Runtime, in_batches


def build_model(
    options: Options, width: int, n_classes: int, own: nn.Module | None, pretrained: bool = True
) -> Model:
    """A model for inputs of this width (any, for images). A frozen backbone is not part of it."""
    if options.finetune:
        backbone = backbones.build(options, width, own, pretrained)
    else:
        backbone = backbones.build(options.model_copy(update={"backbone": "mlp"}), width, None)
    side = options.image_size if options.finetune else None
    with torch.no_grad():
        outputs = backbone.eval()(torch.zeros((2, 3, side, side) if side else (2, width))).shape[1]
    return Model(backbone.requires_grad_(True), outputs, n_classes, options)


def fit_domain_similarity(source: Tensor, target: Tensor, options: Options) -> Discriminator:
    """D′ on finished features, for a method that trained none. So every run has d′ and w_t."""
    D_prime = Discriminator.like(options)
    optimizer = torch.optim.Adam(D_prime.parameters(), lr=1e-3, fused=True)
    for _ in range(100):
        batch = [side[torch.randint(len(side), (64,))] for side in (source, target)]
        losses.domain_loss(*D_prime(torch.cat(batch)).chunk(2)).backward()
        optimizer.step()
        optimizer.zero_grad()
    return D_prime


class Predictor(nn.Module):
    """Only the backbone runs on the device. The rest is small, and runs on the CPU in float32."""

    def __init__(self, model: Model, preparation: Preparation | None, options: Options) -> None:
        super().__init__()
        self.options = options
        self.model, self.preparation = model, preparation
        self.D_prime = Discriminator.like(options)
        self.familiarity = Familiarity(options)
        self.eval().cpu()

    def embed(self, inputs: Inputs, runtime: Runtime) -> Tensor:
        """What the bottleneck reads: the backbone's outputs, for images or prepared features."""
        backbone = self.model.backbone
        if isinstance(inputs, Tensor):
            return in_batches(backbone, inputs, CHUNK)
        small = inputs.side <= backbones.TINY_IMAGE
        runtime.place(backbone)
        with nullcontext() if small else runtime.autocast():
            size = CHUNK if small else inference_batch(runtime.device)
            return in_batches(lambda x: backbone(x).float().cpu(), inputs, size)

    def classify(self, embedded: Tensor, side: str) -> tuple[Tensor, Tensor]:
        """The features and the logits."""
        features = in_batches(self.model.bottleneck, embedded, CHUNK)
        logits = in_batches(self.model.G, features, CHUNK)
        return features, self.model.without_absent(logits) if side == "target" else logits

    def read(self, embedded: Tensor, side: str) -> dict[str, Tensor]:
        """Everything that the networks say of each example."""
        features, logits = self.classify(embedded, side)
        d = in_batches(self.D_prime, features, CHUNK).sigmoid()
        weight = transferability(logits, d, self.options, side)
        familiarity = torch.full_like(d, torch.nan)
        rejected = torch.zeros_like(d, dtype=torch.bool)
        if side == "target":
            familiarity = in_batches(self.familiarity, embedded, CHUNK)
            if self.options.threshold == "auto":
                rejected = familiarity < self.familiarity.threshold
            elif self.options.threshold != "none":
                rejected = weight < self.options.threshold
        return {
            "features": features,
            "logits": logits,
            "confidence": logits.softmax(dim=1).amax(dim=1),
            "rejected": rejected,
            "entropy": losses.normalised_entropy(logits),
            "domain_similarity": d,
            "weight": weight,
            "familiarity": familiarity,
        }

    def load(self, tensors: dict[str, Tensor]) -> None:
        """Load saved weights. Fitted statistics take their shapes from the file."""
        for name, buffer in self.named_buffers():
            if buffer.numel() == 0 and name in tensors:
                owner, _, attribute = name.rpartition(".")
                setattr(self.get_submodule(owner), attribute, torch.empty_like(tensors[name]))
        self.load_state_dict(tensors)
