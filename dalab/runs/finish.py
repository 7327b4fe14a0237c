"""From a trained model to a run: the cut for "unknown", each example's outputs, the diagnostics."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dalab.auto import diagnostics, threshold
from dalab.auto.adapter import Adapter
from dalab.config import Options, Settings
from dalab.data.tasks import Task
from dalab.methods import UAN
from dalab.recipes import method_terms
from dalab.runs.assembly import Assembly, Examples
from dalab.runs.plan import Plan
from dalab.runs.predictor import Readout
from dalab.runs.run import FORMAT, Run, tabulate


def distinct_target(task: Task) -> tuple[np.ndarray, np.ndarray]:
    """The target's rows that training sees, and the place among them of each of its examples.

    Exact copies count once. The order is by content, since class folders would give labels away.
    """
    return np.unique(task.digests[len(task.source) :], return_index=True, return_inverse=True)[1:]


def _evidence(target: Readout, data: Examples, options: Settings) -> float | None:
    """How plainly the target holds unknown classes, from 0 to 1. None if there is no test."""
    if options.regime == "table":
        return 0.0  # in so few dimensions, one class alone can look like two
    if options.method == "auto":
        return threshold.evidence_of_unknowns(target["features"], target["familiarity"])
    if options.regime != "frozen":
        return None  # features that were trained on the target are no witness
    # w_t falls into two groups wherever the domain gap is wide, so `auto`'s first steps are asked.
    adapter, x_s, x_t = Adapter(), data.inputs[data.source], data.inputs[data.target]
    unchecked = torch.full_like(data.checked, threshold.NOT_CHECKED)
    width = Options.model_fields["bottleneck"].default  # so that every method meets the same test
    adapter.fit(x_s, data.labels[data.source], x_t, unchecked, width)
    return threshold.evidence_of_unknowns(*adapter(x_t))


def _cut(target: Readout, data: Examples, options: Settings) -> tuple[float, float | None]:
    """The threshold as a number, and the share of unknown examples if it can be told."""
    scores = target["familiarity"]
    if options.unknown_share is not None:
        return threshold.at_share(scores, options.unknown_share), options.unknown_share
    if options.threshold != "auto":
        return threshold.NOTHING if options.threshold == "none" else options.threshold, None
    return threshold.choose_cut(scores, data.checked, _evidence(target, data, options))


def _warnings(options: Settings, lopsided: Callable[[], bool], found: dict[str, Any]) -> list[str]:
    """What the method assumes, where this target may differ."""
    terms, notes = set(method_terms(options.method)), []
    if (even := sorted(terms & {"mcc", "dann", "uan"})) and lopsided():
        notes.append(
            f"A few classes seem to make up most of this target, and {' and '.join(even)} pushes "
            "towards the source's mix, so it may do harm. Compare with source_only and auto."
        )
    # Any other method rejects only at a cut that the user named.
    may_surprise = options.threshold == "auto" or "uan" in terms
    if may_surprise and found["rejected_share"] and found["unknown_share"] is None:
        notes.append(
            f"{found['rejected_share']:.0%} of the target was rejected without clear evidence of "
            "unknown classes, and a wide gap gets known images rejected too. Look at them: if "
            "none is unknown, use threshold none."
        )
    return notes


def finish(plan: Plan, assembly: Assembly) -> Run:
    """The run as it stands, with its outputs back in the task's order and beside their labels."""
    task, options, data, state = plan.task, plan.options, assembly.data, assembly.state
    predictor, embedded, source, target = assembly.classify()
    predictor.options = options
    predictor.D_prime.load_state_dict(assembly.domain_similarity(source, target).state_dict())
    plan.runtime.seed(options.seed)  # so that every method meets the same evidence
    source, target = predictor.judge(source, "source"), predictor.judge(target, "target")
    cut, unknown_share = _cut(target, data, options)
    target["rejected"] = UAN.is_unknown(target["familiarity"], predictor.cut.fill_(cut))

    back = torch.from_numpy(distinct_target(task)[1])
    readout = {name: torch.cat([source[name], target[name][back]]) for name in source}
    checked = [None] * len(task.source) + task.checked
    table = tabulate(task.examples, task.digests, readout, task.classes, checked)
    table.insert(0, "side", ["source"] * len(task.source) + ["target"] * len(task.target))
    table.insert(1, "group", task.groups)

    # Frozen features are the same for every run, which makes them the better yardstick.
    x = data.inputs if isinstance(data.inputs, Tensor) else embedded
    x_s, x_t = data.sides(x)
    right = (source["logits"].argmax(dim=1) == data.labels)[data.held_out].float()
    given = set(table["prediction"][len(task.source) :])
    found: dict[str, Any] = {
        "domain_gap": diagnostics.domain_gap(x_s, data.labels, x_t),
        "unknown_share": unknown_share,
        "rejected_share": float(table["rejected"][len(task.source) :].mean()),
        "absent_classes": [name for name in task.classes if name not in given],
        "source_accuracy": float(right.mean()) if len(right) else None,
        "adapted": bool(predictor.adapter.adapts) if predictor.adapter else plan.method.sees_target,
    } | diagnostics.of_predictions(x_t, target["logits"], target["rejected"])
    found["warnings"] += _warnings(
        options, lambda: diagnostics.is_lopsided(x_s, data.labels, x_t), found
    )

    curves = {name: values[: state.step].cpu() for name, values in sorted(state.history.items())}
    history = pd.DataFrame({"step": np.arange(1, state.step + 1)} | curves)
    config = {"format": FORMAT} | plan.config | {"width": assembly.width}
    return Run(config, table, history, found, predictor, task, plan.own)
