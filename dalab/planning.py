"""From what a user asked for to a run with every choice made."""

import copy
import inspect
import platform
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any

import torch
from torch import nn

from dalab import __version__, backbones
from dalab.config import Options, check_options
from dalab.data.tasks import Task
from dalab.errors import DalabError
from dalab.geometry import usable_neighbours
from dalab.methods import BUILT_IN, Method, Sum, as_method
from dalab.recipes import Regime, with_recipe
from dalab.runtime import Runtime, repays_compiling
from dalab.storage import fingerprint


@dataclass(frozen=True)
class Plan:
    task: Task
    method: Method
    options: Options
    regime: Regime
    own: nn.Module | None  # the user's own backbone
    runtime: Runtime

    @cached_property
    def config(self) -> dict[str, Any]:
        """What `config.json` records. Its "id" is the same only for the same data and options."""
        task, options, device = self.task, self.options, self.runtime.device
        backbone = backbones.identity(options.backbone, self.own)
        data = (task.digests, task.examples.paths, task.examples.labels, len(task.source))
        choices = options.model_dump(exclude={"device"})  # a sweep may resume on another GPU
        libraries = {name: version(name) for name in ("torch", "timm", "numpy", "pillow")}
        code = (__version__, _own_code(self.method))
        return {
            "id": fingerprint(data, choices, backbone, code, self.runtime.world_size),
            "source": task.source.name,
            "target": task.target.name,
            "setting": task.setting,
            "commonness": task.commonness,
            "classes": task.classes,
            "target_classes": task.target_classes,
            "input": task.source.shapes.pop(),
            "options": options.model_dump(),
            "backbone_identity": backbone,
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            "world_size": self.runtime.world_size,
            "versions": {"dalab": __version__, "python": platform.python_version()} | libraries,
        }


def _own_code(method: Method) -> list[Any]:
    """The source and attributes of any terms that the user wrote."""
    found: list[Any] = []
    for part in method.modules():
        if isinstance(part, Method) and type(part) not in (*BUILT_IN.values(), Sum):
            found.append({k: v for k, v in vars(part).items() if isinstance(v, int | float | str)})
            with suppress(OSError):  # code typed at a bare prompt has no source
                found.append(inspect.getsource(part.loss))
    return found


def plan(task: Task, method: Method | str, **given: Any) -> Plan:
    """Check the options, and settle every one that was left out or left at "auto"."""
    if not isinstance(task, Task):
        raise DalabError("The first argument must be a task, from load_task or Task.from_arrays.")
    own = given["backbone"] if isinstance(given.get("backbone"), nn.Module) else None
    if own is not None:
        given["backbone"] = backbones.OWN
    method = copy.deepcopy(as_method(method))  # training must not change the caller's object
    options = check_options(given | {"method": method.name}, own_method=method.name not in BUILT_IN)
    options, regime = backbones.choose(task, options, own)
    options = with_recipe(options, regime, len(task.classes))
    if options.agreement and options.finetune and options.image_size:
        raise DalabError("agreement finds neighbours among frozen features: leave it at 0 here.")
    has_neighbours = usable_neighbours(1, len(task.target), len(task.classes))
    runtime = Runtime(options.device, options.precision)
    repays = regime == "pretrained" and repays_compiling(runtime.device, options.steps)
    settled = {
        "device": str(runtime.device) if runtime.world_size == 1 else runtime.device.type,
        "precision": runtime.precision,
        "agreement": options.agreement * has_neighbours,
        "compile": repays if options.compile == "auto" else options.compile,
    }
    return Plan(task, method, options.model_copy(update=settled), regime, own, runtime)
