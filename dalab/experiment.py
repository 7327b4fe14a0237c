"""`dalab.train`: one run from start to finish, with its progress bar, checkpoints and folder."""

import math
import os
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from dalab import folders
from dalab.checkpoints import Checkpoints
from dalab.data.tasks import Task
from dalab.errors import DalabWarning
from dalab.inputs import load_inputs
from dalab.methods import Method
from dalab.planning import Plan, plan
from dalab.progress import progress_bar
from dalab.run import FORMAT, MATRICES, Run, load_run, tabulate
from dalab.trainer import Trainer

Observer = Callable[[Run], None]

CHECK_EVERY = 50  # steps between looks at the loss


def target_rows(task: Task) -> np.ndarray:
    """Class folders list their images by label. Ordered by content, the target tells nothing."""
    return len(task.source) + np.argsort(task.digests[len(task.source) :], kind="stable")


def make_trainer(plan: Plan, progress: bool = False) -> Trainer:
    task, n = plan.task, len(plan.task.source)
    rows = [*range(n), *target_rows(task)]
    items, digests = task.examples.take(rows).items, [task.digests[row] for row in rows]
    inputs = load_inputs(items, digests, plan.options, plan.own, plan.runtime, progress)
    source, target = inputs.split([n, len(task.target)])
    return Trainer(plan, source, torch.from_numpy(task.labels[:n]), target)


def _as_run(plan: Plan, trainer: Trainer) -> Run:
    """The run as it stands, with its outputs back in the task's order and beside their labels."""
    task, state = plan.task, trainer.state
    predictor, source, target, found = trainer.finish()
    found["absent_classes"] = [task.classes[k] for k in found["absent_classes"]]
    back = torch.from_numpy(target_rows(task)).argsort()
    readout = {name: torch.cat([source[name], target[name][back]]) for name in source}
    table = tabulate(task.examples, readout, task.classes)
    table.insert(0, "side", ["source"] * len(task.source) + ["target"] * len(task.target))
    table.insert(1, "group", task.groups)
    curves = {name: values[: state.step].cpu() for name, values in sorted(state.history.items())}
    history = pd.DataFrame({"step": np.arange(1, state.step + 1)} | curves)
    config = {"format": FORMAT} | plan.config | {"width": trainer.width}
    outputs = table[[*table.columns.drop(list(MATRICES)), *MATRICES]]
    return Run(config, outputs, history, found, predictor, task, plan.own)


def _target_accuracy(task: Task, trainer: Trainer) -> torch.Tensor:
    """For a curve only: accuracy on the shared classes, with nothing rejected."""
    labels = torch.from_numpy(task.labels[target_rows(task)])
    return (trainer.logits("target").argmax(dim=1) == labels)[labels >= 0].float().mean()


def _carry_out(plan: Plan, folder: Path | None, observer: Observer | None, progress: bool) -> Run:
    options, progress = plan.options, progress and plan.runtime.rank == 0
    trainer = make_trainer(plan, progress)
    state = trainer.state
    checkpoints = Checkpoints(folder / folders.CHECKPOINT, state, plan.runtime) if folder else None
    if checkpoints:
        checkpoints.resume()
    count = options.observations or (10 if observer else 0)
    observed = {math.ceil(options.steps * k / count) for k in range(1, count + 1)}

    with progress_bar(options.method, options.steps, progress, state.step) as bar:
        for step in trainer.steps():
            if step % CHECK_EVERY == 0 or step == options.steps or step in observed:
                state.check_finite()
                bar.set_postfix(loss=float(state.history["loss"][step - 1]), refresh=False)
            if step in observed and options.observations and plan.task.target_classes:
                state.record("target_accuracy", step - 1, _target_accuracy(plan.task, trainer))
            if step in observed and observer:
                observer(_as_run(plan, trainer))
            if checkpoints:
                checkpoints.save_if_due()
            bar.update()
    return _as_run(plan, trainer)


def train(
    task: Task,
    method: Method | str = "mcc",
    *,
    out: str | os.PathLike[str] | None = None,
    observer: Observer | None = None,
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
        stack.enter_context(runtime.own_random_state())
        stack.enter_context(torch.enable_grad())
        reservation = folders.reserved(folder, planned.config["id"]) if folder else None
        if folder and reservation and runtime.from_leader(lambda: stack.enter_context(reservation)):
            run = load_run(folder, planned.own)
            run.task = task
        else:
            began = time.perf_counter()
            run = _carry_out(planned, folder, observer, progress)
            run.config["seconds"] = round(time.perf_counter() - began, 2)
            if folder and runtime.rank == 0:
                run.write(folder)
    for message in run.diagnostics["warnings"]:
        warnings.warn(message, DalabWarning, stacklevel=2)
    return run
