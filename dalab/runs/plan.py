"""From what a user asked for to a run with every choice made."""

import copy
import math
import os
import platform
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from dalab import __version__
from dalab.config import Options, Regime, Settings
from dalab.data.storage import fingerprint
from dalab.data.tasks import Task
from dalab.engine import backbones, identity
from dalab.engine.runtime import Runtime, repays_compiling
from dalab.errors import DalabError
from dalab.methods import Method, terms_of
from dalab.recipes import check_request, with_recipe
from dalab.runs.naming import as_method, hyperparameters, name_of


@dataclass(frozen=True)
class Plan:
    task: Task
    method: Method
    asked: Options
    options: Settings
    own: nn.Module | None  # the user's own backbone
    runtime: Runtime

    @property
    def is_small(self) -> bool:
        """Whether no one operation lasts much over a millisecond, once the inputs are read."""
        options, own = self.options, self.own
        if options.finetune and options.backbone not in ("mlp", "cnn"):
            weights = math.inf if own is None else sum(p.numel() for p in own.parameters())
            if weights > 1e6 or (options.image_size or 0) > backbones.TINY_IMAGE:
                return False
        logits = len(self.task.examples) * len(self.task.classes)
        return logits <= 1e6 and options.batch_size * options.bottleneck <= 2**17

    @cached_property
    def config(self) -> dict[str, Any]:
        """What `config.json` records. Its "id" changes with the data, the options or the code."""
        task, options, device = self.task, self.options, self.runtime.device
        real_folder = cache(os.path.realpath)
        files = [
            (real_folder(i.parent), i.name) for i in task.examples.items if isinstance(i, Path)
        ]
        data = fingerprint(task.digests, files, task.examples.labels, task.checked)
        code = identity.behaviour([self.method, self.own])
        # What "auto" comes to depends on the machine, and a run may resume on another.
        choices = options.model_dump() | self.asked.model_dump(include={"precision", "compile"})
        world_size = self.runtime.world_size
        libraries = {name: version(name) for name in ("torch", "timm", "numpy", "pillow")}
        own_values = {term.name: hyperparameters(term) for term in terms_of(self.method)}
        return {
            "id": fingerprint(
                data, choices | {"device": ""}, code, identity.package_code(), world_size
            ),
            "data_id": data,
            "code_id": code,
            "source": task.source.name,
            "target": task.target.name,
            "setting": task.setting,
            "commonness": task.commonness,
            "classes": task.classes,
            "target_classes": task.target_classes,
            "input": task.source.shapes.pop(),
            "columns": task.columns,
            "integer_labels": task.integer_labels,
            "options": options.as_options().model_dump(),
            "constants": options.model_dump(exclude=set(Options.model_fields)),
            "asked": self.asked.model_dump(exclude_unset=True),
            "hyperparameters": {name: values for name, values in own_values.items() if values},
            "backbone_identity": options.backbone
            if self.own is None
            else identity.weights(self.own),
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            "world_size": world_size,
            "versions": {"dalab": __version__, "python": platform.python_version()} | libraries,
        }


def _is_a_table(task: Task) -> bool:
    """Measurements are few, or in different units. A network's features are many and alike."""
    x = np.stack(task.source.items[:: max(1, len(task.source) // 1000)])  # type: ignore[arg-type]
    spread = x.std(axis=0)
    in_different_units = spread.max() > 10 * np.median(spread)
    return x.shape[1] < 32 or (x.shape[1] < 256 and bool(in_different_units))


def _choose_backbone(task: Task, options: Options, own: nn.Module | None) -> tuple[Options, Regime]:
    """Settle `backbone`, `finetune` and `image_size`, and say what kind of training that makes."""
    name, side = options.backbone, task.image_side
    if name == "auto":
        for_photographs = "resnet50" if options.recipe == "paper" else "dinov2-small"
        name = "mlp" if side is None else "cnn" if side <= backbones.TINY_IMAGE else for_photographs
    size = None if name in ("mlp", "cnn") else backbones.usual_size(name)
    if name != backbones.OWN and (name == "mlp") != (side is None):
        held = "feature arrays, which need mlp" if side is None else "images"
        raise DalabError(f"The backbone {name} does not suit this task: it holds {held}.")
    if side is None and options.image_size:
        raise DalabError("The option image_size does nothing for feature arrays. Leave it out.")

    fresh = name in ("mlp", "cnn")
    if own is not None:
        fresh = side is None or backbones.looks_untrained(own)
    finetune = fresh if options.finetune == "auto" else options.finetune
    if name == "cnn" and not finetune:
        raise DalabError(
            "The small CNN starts from random weights, so it cannot be frozen. Leave finetune at "
            "auto, or choose a pretrained backbone such as resnet50."
        )
    regime: Regime = "frozen" if not finetune else "scratch" if fresh else "pretrained"
    if side is None:
        size = None
        if name == "mlp":
            regime = "table" if options.hidden_layers or _is_a_table(task) else "frozen"
    elif name == "cnn" or (name == backbones.OWN and side <= backbones.TINY_IMAGE):
        size = min(max(side, 8), backbones.TINY_IMAGE)
    chosen = {"backbone": name, "finetune": finetune, "image_size": options.image_size or size}
    return options.model_copy(update=chosen), regime


def plan(task: Task, method: Method | str = "auto", **given: Any) -> Plan:
    """Check the options, and settle every one that was left out or left at "auto"."""
    if not isinstance(task, Task):
        raise DalabError("The first argument must be a task, from load_task or Task.from_arrays.")
    own = given["backbone"] if isinstance(given.get("backbone"), nn.Module) else None
    if own is not None:
        given["backbone"] = backbones.OWN
    asked = check_request(given | {"method": name_of(method)})
    options = with_recipe(*_choose_backbone(task, asked, own), len(task.classes))
    runtime = Runtime(options.device, options.precision)
    repays = options.regime == "pretrained" and repays_compiling(runtime.device, options.steps)
    settled = {
        "device": str(runtime.device) if runtime.world_size == 1 else runtime.device.type,
        "precision": runtime.precision,
        "compile": repays if options.compile == "auto" else options.compile,
    }
    method = copy.deepcopy(as_method(method))  # training must not change the caller's object
    return Plan(task, method, asked, options.model_copy(update=settled), own, runtime)
