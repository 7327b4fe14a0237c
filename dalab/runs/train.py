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
import torch

from dalab.auto.threshold import NOT_CHECKED, UNKNOWN
from dalab.data.batches import held_out
from dalab.data.tasks import Task
from dalab.engine.checkpoints import Checkpoints, check_finite
from dalab.engine.cpu import threads
from dalab.engine.features import load_inputs
from dalab.engine.progress import progress_bar
from dalab.errors import DalabWarning
from dalab.methods import Method
from dalab.runs import folders
from dalab.runs.assembly import Assembly, Examples
from dalab.runs.auto_assembly import AutoAssembly, LearnThenAuto
from dalab.runs.finish import distinct_target, finish
from dalab.runs.plan import Plan, plan
from dalab.runs.run import Run, load_run

type Observer = Callable[[Run], None]

CHECK_EVERY = 50  # steps between looks at the loss


def read(plan: Plan, progress: bool = False) -> Examples:
    """Read the inputs, and leave the target's own labels behind."""
    task, options, n = plan.task, plan.options, len(plan.task.source)
    target_rows = distinct_target(task)[0]
    rows = [*range(n), *(n + target_rows)]
    items, digests = task.examples.take(rows).items, [task.digests[row] for row in rows]
    inputs = load_inputs(items, digests, options, plan.own, plan.runtime, progress)
    number = {name: k for k, name in enumerate(task.classes)} | {task.unknown: UNKNOWN}
    checked = torch.tensor(
        [number.get(task.checked[row] or "", NOT_CHECKED) for row in target_rows]
    )
    labels = torch.from_numpy(task.labels[:n])
    kept_back = held_out(labels, options.validation, options.seed)
    return Examples(inputs, labels, kept_back, checked, len(task.classes))


def assemble(plan: Plan, data: Examples) -> Assembly:
    options, kind = plan.options, Assembly
    if options.method == "auto":
        kind = AutoAssembly if options.regime == "frozen" else LearnThenAuto
    return kind(data, plan.method, options, plan.own, plan.runtime)


def _target_accuracy(task: Task, assembly: Assembly) -> torch.Tensor:
    """For a curve only: accuracy on the shared classes, with nothing rejected."""
    said = assembly.target_logits().argmax(dim=1).numpy()[distinct_target(task)[1]]
    labels = task.labels[len(task.source) :]
    scored = (labels >= 0) & np.array([label is None for label in task.checked])
    return torch.tensor((said == labels)[scored]).float().mean()


def _carry_out(
    plan: Plan, data: Examples, folder: Path | None, observer: Observer | None, progress: bool
) -> Run:
    options, assembly = plan.options, assemble(plan, data)
    state = assembly.state
    checkpoints = Checkpoints(folder / folders.CHECKPOINT, state, plan.runtime) if folder else None
    if checkpoints:
        checkpoints.resume()
    count = options.observations or (10 if observer else 0)
    observed = {math.ceil(options.steps * k / count) for k in range(1, count + 1)}

    def between_steps() -> None:
        step = state.step
        if step % CHECK_EVERY == 0 or step == options.steps or step in observed:
            check_finite(state)
            bar.set_postfix(loss=float(state.history["loss"][step - 1]), refresh=False)
        if step in observed and options.observations and plan.task.target_classes:
            state.record("target_accuracy", _target_accuracy(plan.task, assembly))
        if step in observed and observer:
            observer(finish(plan, assembly))
        if checkpoints:
            checkpoints.save_if_due()
        bar.update()

    with progress_bar(options.method, options.steps, progress, state.step) as bar:
        assembly.train(between_steps)
    return finish(plan, assembly)


def train(
    task: Task,
    method: Method | str = "auto",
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
    run_id, runtime = planned.config["id"], planned.runtime  # before training changes the method
    folder, notes = Path(out).expanduser() if out else None, []
    with ExitStack() as stack:
        stack.enter_context(runtime.own_random_state())
        stack.enter_context(torch.enable_grad())
        reservation = folders.reserved(folder, run_id) if folder else None
        if folder and reservation and runtime.from_leader(lambda: stack.enter_context(reservation)):
            run = load_run(folder, planned.own)
            # The same run may have been asked for in other words, and tables go by the words.
            run.task, run.config["asked"] = task, planned.config["asked"]
            notes.append(
                f"{folder} holds this run already, so it was opened and not trained again."
            )
        else:
            began, progress = time.perf_counter(), progress and runtime.rank == 0
            data = read(planned, progress)
            with threads(planned.is_small):
                run = _carry_out(planned, data, folder, observer, progress)
            run.config["seconds"] = round(time.perf_counter() - began, 2)
            if folder and runtime.rank == 0:
                run.write(folder)
    for message in notes + run.diagnostics["warnings"]:
        warnings.warn(message, DalabWarning, stacklevel=2)
    return run
