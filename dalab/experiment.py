"""One run from start to finish: settle the options, load the inputs, train, read out the results."""

import copy
import inspect
import os
import platform
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from dalab import __version__, backbones, diagnostics, folders, training
from dalab.checkpoints import Checkpoints
from dalab.config import Options, check_options
from dalab.data.batches import Batches, draw_rows
from dalab.data.tasks import Task
from dalab.errors import DalabError, DalabWarning
from dalab.inputs import Inputs, load_inputs
from dalab.methods import BUILT_IN, UAN, Method, Sum, as_method, set_up
from dalab.networks import Model
from dalab.predictor import Predictor, build_model, fit_domain_similarity
from dalab.preparation import Preparation
from dalab.recipes import Regime, with_recipe
from dalab.run import FORMAT, Run, load_run, tabulate
from dalab.runtime import Runtime, repays_compiling
from dalab.storage import fingerprint

CHECK_EVERY = 50  # steps between looks at the loss


@dataclass(frozen=True)
class Plan:
    """A run with every choice made, before any work is done."""

    task: Task
    method: Method
    options: Options
    regime: Regime
    own: nn.Module | None  # the user's own backbone
    runtime: Runtime

    @property
    def id(self) -> str:
        """The same for the same data, options and code of the user's; otherwise different."""
        examples = self.task.examples
        return fingerprint(
            self.options.model_dump(exclude={"device"}),  # a sweep may resume on another GPU
            (self.task.digests, examples.paths, examples.labels, len(self.task.source)),
            backbones.identity(self.options.backbone, self.own),
            _own_code(self.method),
            self.runtime.world_size,
        )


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
    options = with_recipe(options, regime)
    runtime = Runtime(options.device, options.precision)
    repays = regime == "pretrained" and repays_compiling(runtime.device, options.steps)
    settled = {
        "device": str(runtime.device) if runtime.world_size == 1 else runtime.device.type,
        "precision": runtime.precision,
        "compile": repays if options.compile == "auto" else options.compile,
    }
    return Plan(task, method, options.model_copy(update=settled), regime, own, runtime)


def _held_out(labels: Tensor, share: float, seed: int) -> Tensor:
    """A mask of this share of each class, rounded down so that no class is left empty."""
    generator = torch.Generator().manual_seed(seed)
    mask = torch.zeros(len(labels), dtype=torch.bool)
    for k in labels.unique() if share else ():
        members = (labels == k).nonzero()[:, 0]
        mask[
            members[torch.randperm(len(members), generator=generator)][: int(share * len(members))]
        ] = True
    return mask


class Experiment:
    """The inputs of a planned run. Only `target_accuracy` and `finish` look at target labels."""

    def __init__(self, plan: Plan, progress: bool) -> None:
        self.plan, self.progress = plan, progress
        task, options, n = plan.task, plan.options, len(plan.task.source)
        # Class folders list their images by label. Ordered by content, the target tells nothing.
        self.order = np.argsort(task.digests[n:], kind="stable")
        rows = [*range(n), *(n + self.order)]
        items, digests = task.examples.take(rows).items, [task.digests[row] for row in rows]
        inputs = load_inputs(items, digests, options, plan.own, plan.runtime, progress)
        self.inputs: dict[str, Inputs] = dict(
            zip(("source", "target"), inputs.split([n, len(task.target)]), strict=True)
        )
        self.labels = torch.from_numpy(task.labels[:n])
        self.held_out = _held_out(self.labels, options.validation, options.seed)
        self.preparation: Preparation | None = None
        source, target = self.inputs.values()
        if isinstance(source, Tensor) and isinstance(target, Tensor):
            self.preparation = Preparation(options)
            self.preparation.fit(source[~self.held_out], self.labels[~self.held_out], target)

    def batches(self) -> tuple[Batches, Batches, Batches]:
        """The source's inputs, the source's labels and the target's inputs, for every step."""
        options, runtime = self.plan.options, self.plan.runtime
        shape = (options.steps, options.batch_size)
        trained_on = (~self.held_out).nonzero()[:, 0]
        balance_by = self.labels[trained_on] if options.balanced else None
        source_rows = runtime.share(draw_rows(trained_on, *shape, 2 * options.seed, balance_by))
        every_row = torch.arange(len(self.order))
        target_rows = runtime.share(draw_rows(every_row, *shape, 2 * options.seed + 1))
        source, target = (
            self.preparation(x, side).to(runtime.device) if self.preparation else x
            for side, x in self.inputs.items()
        )
        return (
            Batches(source, source_rows, options.augment),
            Batches(self.labels.to(runtime.device), source_rows),
            Batches(target, target_rows, options.augment),
        )

    def target_accuracy(self, model: Model) -> Tensor:
        """Accuracy on the target's shared classes, rejecting nothing. It works on a copy."""
        predictor = Predictor(copy.deepcopy(model), self.preparation, self.plan.options)
        embedded = predictor.embed(self.inputs["target"], "target", self.plan.runtime)
        labels = torch.from_numpy(self.plan.task.labels[len(self.labels) :][self.order])
        return (predictor.classify(embedded)[1].argmax(dim=1) == labels)[labels >= 0].float().mean()

    def finish(self, state: training.State) -> Run:
        """The run as it stands: fit the rule for "unknown" and read out every example."""
        task, options, runtime = self.plan.task, self.plan.options, self.plan.runtime
        objective = state.objective
        predictor = Predictor(copy.deepcopy(objective.model), self.preparation, options)
        embedded = {side: predictor.embed(x, side, runtime) for side, x in self.inputs.items()}
        runtime.seed(options.seed)
        if uan := next((m for m in objective.method.modules() if isinstance(m, UAN)), None):
            D_prime = uan.D_prime
        else:
            features = (predictor.classify(x)[0] for x in embedded.values())
            D_prime = fit_domain_similarity(*features, options)
        predictor.D_prime.load_state_dict(D_prime.state_dict())
        predictor.familiarity.fit(
            embedded["source"], self.labels, embedded["target"], len(task.classes)
        )
        source, target = (predictor.read(x, side) for side, x in embedded.items())

        # Frozen features are the same for every run, which makes them the better yardstick.
        x_s, x_t = (self.inputs if self.preparation else embedded).values()
        right = source["logits"].argmax(dim=1) == self.labels
        found = {
            "domain_gap": diagnostics.domain_gap(x_s, self.labels, x_t),
            "unknown_share": float(
                (target["familiarity"] < predictor.familiarity.threshold).float().mean()
            ),
            "absent_classes": [],
            "source_accuracy": float(right[self.held_out].float().mean())
            if self.held_out.any()
            else None,
        } | diagnostics.of_predictions(x_t, target["logits"], target["rejected"])
        back = torch.from_numpy(self.order).argsort()
        readout = {name: torch.cat([source[name], target[name][back]]) for name in source}
        outputs = tabulate(task.examples, readout, task.classes)
        outputs.insert(0, "side", ["source"] * len(task.source) + ["target"] * len(task.target))
        outputs.insert(1, "group", task.groups)
        outputs = outputs[[*outputs.columns.drop(["features", "logits"]), "features", "logits"]]
        curves = {
            name: values[: state.step].cpu().double() for name, values in state.history.items()
        }
        history = pd.DataFrame(
            {"step": np.arange(1, state.step + 1)} | dict(sorted(curves.items()))
        )
        return Run(self.config(), outputs, history, found, predictor, task, self.plan.own)

    @property
    def width(self) -> int:
        return self.preparation.width if self.preparation else 0

    def config(self) -> dict[str, Any]:
        task, options, device = self.plan.task, self.plan.options, self.plan.runtime.device
        libraries = {name: version(name) for name in ("torch", "timm", "numpy", "pillow")}
        return {
            "format": FORMAT,
            "id": self.plan.id,
            "source": task.source.name,
            "target": task.target.name,
            "setting": task.setting,
            "commonness": task.commonness,
            "classes": task.classes,
            "target_classes": task.target_classes,
            "input": task.source.shapes.pop(),
            "width": self.width,
            "options": options.model_dump(),
            "backbone_identity": backbones.identity(options.backbone, self.plan.own),
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            "world_size": self.plan.runtime.world_size,
            "versions": {"dalab": __version__, "python": platform.python_version()} | libraries,
        }

    def start(self) -> training.State:
        """Fresh networks and their optimiser."""
        plan, K = self.plan, len(self.plan.task.classes)
        plan.runtime.seed(plan.options.seed)
        model = build_model(plan.options, self.width, K, plan.own)
        set_up(plan.method, plan.options, K)
        return training.start(model, plan.method, plan.regime == "pretrained", plan.runtime)

    def run(self, folder: Path | None, observer: Callable[[Run], None] | None) -> Run:
        options, runtime = self.plan.options, self.plan.runtime
        state = self.start()
        checkpoints = Checkpoints(folder / folders.CHECKPOINT, state, runtime) if folder else None
        if checkpoints:
            checkpoints.resume()
        count = options.observations or (10 if observer else 0)
        observed = {-(-options.steps * (k + 1) // count) for k in range(count)}
        quiet = not self.progress or runtime.rank > 0
        steps = training.steps(state, *self.batches(), runtime)
        with tqdm(
            steps,
            options.method,
            options.steps,
            leave=False,
            initial=state.step,
            delay=1,
            disable=quiet,
        ) as bar:
            for step in bar:
                if step % CHECK_EVERY == 0 or step == options.steps or step in observed:
                    state.check_finite()
                    bar.set_postfix(loss=float(state.history["loss"][step - 1]), refresh=False)
                if step in observed and options.observations:
                    state.record(
                        "target_accuracy", step - 1, self.target_accuracy(state.objective.model)
                    )
                if step in observed and observer:
                    observer(self.finish(state))
                if checkpoints:
                    checkpoints.save_if_due()
        return self.finish(state)


def train(
    task: Task,
    method: Method | str = "mcc",
    *,
    out: str | os.PathLike[str] | None = None,
    observer: Callable[[Run], None] | None = None,
    progress: bool = True,
    **options: Any,
) -> Run:
    """Train one method on one task. `dalab.Options` lists the options.

    With `out`, the run is saved in that folder, and the same call resumes it after a kill (or opens
    it, once complete). `observer` is called at intervals with the run as it stands; it cannot
    change the training.
    """
    planned = plan(task, method, **options)
    runtime, folder = planned.runtime, Path(out).expanduser() if out else None
    with ExitStack() as stack:
        stack.enter_context(runtime.own_random_state(planned.options.seed))
        stack.enter_context(torch.enable_grad())

        def reserve() -> bool:
            return folder is not None and stack.enter_context(folders.reserved(folder, planned.id))

        if runtime.from_leader(reserve) and folder:
            run = load_run(folder, planned.own)
            run.task = task
        else:
            began = time.perf_counter()
            run = Experiment(planned, progress).run(folder, observer)
            run.config["seconds"] = round(time.perf_counter() - began, 2)
            if folder and runtime.rank == 0:
                run.write(folder)
    for message in run.diagnostics["warnings"]:
        warnings.warn(message, DalabWarning, stacklevel=2)
    return run
