"""Run folders of format 1, which predict as they did when they were saved.

In them, a paper's name stood for the method with additions of ours: features prepared on the
target, a cosine classifier, classes dropped as absent, and another familiarity score.
"""

import warnings
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from dalab.auto.geometry import nearest, unit
from dalab.config import Options, Settings
from dalab.engine.checkpoints import under
from dalab.engine.features import Inputs
from dalab.engine.runtime import Runtime, in_chunks
from dalab.errors import DalabWarning, listing
from dalab.runs.predictor import Predictor, Readout, build_model, embed


class Format1(Predictor):
    def __init__(self, config: dict[str, Any], tensors: Readout, own: nn.Module | None) -> None:
        self.saved = old = config["options"]
        kept = {name: value for name, value in old.items() if name in Settings.model_fields}
        self.cosine, self.tensors, K = old["head"] == "cosine", tensors, len(config["classes"])
        kept |= {
            "d_prime_reads": "features",
            "d_prime_noise": 0,
            "head": "linear" if self.cosine else old["head"],
        }
        options = Settings(**kept)
        model = build_model(options, config["width"], K, own, pretrained=False)
        super().__init__(options, nn.Identity(), model, None, K)

        weights = under("model.", tensors)
        self.present = weights.pop("present")
        if self.cosine:
            weights["G.weight"] = unit(weights["G.weight"])
            weights |= {
                "G.bias": torch.zeros(K),
                "bottleneck.1.bias": torch.zeros(options.bottleneck),
            }
        model.load_state_dict(weights)
        self.D_prime.network.load_state_dict(under("D_prime.", tensors))
        if options.threshold == "auto":
            self.cut.fill_(tensors["familiarity.threshold"])
        elif options.threshold != "none":
            self.cut.fill_(options.threshold)

    def state_dict(self, *_: Any, **__: Any) -> Any:
        return self.tensors  # so that the run is saved again in its own format

    def warn_of_dropped(self, classes: list[str]) -> None:
        if dropped := [name for name, kept in zip(classes, self.present, strict=True) if not kept]:
            message = (
                f"This run took these classes for absent, and never gives them: {listing(dropped)}"
            )
            warnings.warn(message, DalabWarning, stacklevel=3)

    def _prepared(self, x: Tensor) -> Tensor:
        centre, scale = (self.tensors[f"preparation.{name}"] for name in ("target_centre", "scale"))
        if self.saved["prepare"] != "sphere":
            return (x - centre) * scale
        x = unit(_signed_root(x) if self.saved["square_root"] else x)
        return unit((x - centre) @ scale)

    def _familiarity(self, x: Tensor) -> Tensor:
        fitted = under("familiarity.", self.tensors)
        x = (x if self.saved["prepare"] == "sphere" else unit(_signed_root(x))) - fitted["centre"]
        x, n = unit(x - x @ fitted["nuisance"].T @ fitted["nuisance"]), len(fitted["bank"])
        rows = nearest(x, fitted["bank"], 1 + min(n // 32, max(5, round(n**0.5 / 4))))[1]
        return (unit(embedding_bag(rows, fitted["smoothed_bank"])) @ fitted["anchors"].T).amax(
            dim=1
        )

    def read(self, inputs: Inputs, runtime: Runtime) -> Readout:
        if isinstance(inputs, Tensor):
            inputs = in_chunks(self._prepared, inputs)
        embedded = embed(self.model.backbone, inputs, runtime)
        features = in_chunks(self.model.bottleneck, embedded)
        if self.cosine:
            features = 15 * unit(features)
        logits = in_chunks(self.model.G, features).masked_fill(~self.present, -1e4)
        found = {"features": features, "logits": logits}
        familiarity = {"familiarity": in_chunks(self._familiarity, embedded)}
        by_w_t = isinstance(self.options.threshold, float)
        return self.judge(found if by_w_t else found | familiarity, "target") | familiarity


def _signed_root(x: Tensor) -> Tensor:
    return x.sign() * x.abs().sqrt()


def upgraded(config: dict[str, Any], outputs: pd.DataFrame) -> tuple[dict[str, Any], pd.DataFrame]:
    """With the entries that later formats have. An example is known by its path alone."""
    asked = {name: v for name, v in config["options"].items() if name in Options.model_fields}
    later = {"columns": None, "integer_labels": False, "asked": asked, "code_id": "format 1"}
    later["data_id"] = f"{config['source']} to {config['target']}, {config['target_classes']}"
    return later | config, outputs.assign(digest=outputs["path"], checked=False)
