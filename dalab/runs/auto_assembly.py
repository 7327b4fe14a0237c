"""How `auto` is put together. Where features are learned, it adapts once they have been."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from dalab.auto import space
from dalab.auto.adapter import Adapter
from dalab.auto.method import Auto, CosineClassifier, rate_factor
from dalab.engine.runtime import Runtime
from dalab.methods import Method
from dalab.networks import Model
from dalab.recipes import AUTO_HEAD
from dalab.runs.assembly import Assembly
from dalab.runs.predictor import Predictor, Readout, embed


class AutoAssembly(Assembly):
    """On frozen features: the adapter moves them, and the loop trains only the classifier."""

    def build(self, method: Method, own: nn.Module | None) -> tuple[Model, Method]:
        data, x, adapter = self.data, self.inputs, Adapter()
        source, target = x[data.source], x[data.target]
        adapter.fit(source, data.labels[data.source], target, data.checked, self.options.bottleneck)
        self.adapter, (moved, self.familiarity) = adapter, adapter(target)
        self.inputs = torch.cat([adapter.whiten(x[torch.arange(len(data.labels))]), moved])
        # The backbone has done its work, and what is left is too small to gain from half precision.
        self.runtime = Runtime(self.options.device, "float32")
        lr = self.options.lr * rate_factor(len(target), data.n_classes)
        mu = self.options.mu if adapter.adapts else 0.0
        self.options = self.options.model_copy(update={"precision": "float32", "lr": lr, "mu": mu})
        trust = 1.0 if (data.checked >= 0).any() else space.PRIOR  # labels firm up the counts
        G = CosineClassifier(adapter.prototypes, adapter.counts, trust)
        return Model(nn.Identity(), nn.Identity(), G), Auto(G, adapter.anchors[0], adapter.counts)

    def classify(self) -> tuple[Predictor, Tensor, Readout, Readout]:
        predictor, moved, source, target = super().classify()
        predictor.adapter = self.adapter
        return predictor, moved, source, target | {"familiarity": self.familiarity}


class LearnThenAuto(Assembly):
    """The network trains on the source alone. Its outputs are then frozen features."""

    def classify(self) -> tuple[Predictor, Tensor, Readout, Readout]:
        model = self.predictor().model
        backbone = space.BothLayers(model.backbone, model.bottleneck)
        embedded = embed(backbone, self.inputs, self.runtime)
        processes = self.runtime.world_size
        batch_size = AUTO_HEAD["batch_size"] // processes * processes
        frozen = {"regime": "frozen", "augment": "none", "compile": False, "batch_size": batch_size}
        options = self.options.model_copy(update=AUTO_HEAD | frozen)
        data = replace(self.data, inputs=embedded)
        head = AutoAssembly(data, Method(), options, None, self.runtime)
        head.train()
        predictor, _, source, target = head.classify()
        predictor.scaling, predictor.model.backbone = self.scaling, backbone
        return predictor, embedded, source, target

    def target_logits(self) -> Tensor:
        return self.classify()[3]["logits"]
