"""A sweep's grid file, read and checked: tasks x methods x options x seeds."""

import itertools
import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from dalab.config import as_type
from dalab.data.splits import check_setting
from dalab.data.storage import fingerprint
from dalab.errors import DalabError, unknown
from dalab.recipes import check_request, method_terms
from dalab.runs import variants
from dalab.runs.variants import Variant

MAX_RUNS = 100_000
MAX_GRID_BYTES = 2**20
SECTIONS = ("tasks", "methods", "seeds", "options", "slurm")
TASK_KEYS = (
    "source",
    "target",
    "setting",
    "source_classes",
    "target_classes",
    "ignore_target_labels",
    "checked",
)


@dataclass(frozen=True)
class Job:
    """One run of a sweep: arguments for `load_task` and for `train`."""

    task: dict[str, Any]
    options: dict[str, Any]
    variant: str

    @property
    def name(self) -> str:
        """Its folder's name: readable, and different for every job."""
        ends = [Path(str(self.task[side])).name[:30] for side in ("source", "target")]
        words = [
            *ends,
            self.task.get("setting"),
            self.options["method"],
            f"seed{self.options['seed']}",
        ]
        readable = re.sub(r"[^\w+-]", "", "-".join(filter(None, words)))
        task = {key: [_place(part) for part in _choices(value)] for key, value in self.task.items()}
        return f"{readable[:120]}-{fingerprint(task, self.options)[:8]}"


def _place(value: Any) -> Any:
    """One spelling for a path, so that a sweep resumes whether it is relative or absolute."""
    return os.path.realpath(value) if isinstance(value, str) and os.path.exists(value) else value  # noqa: PTH110


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text (YAML would read 010 as 8), and refuses a key given twice."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.YAMLError(f"a key is given twice in the block {node.start_mark}")
        return mapping


def _choices(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _only(kind: str, section: Any, keys: Any) -> dict[str, Any]:
    if not isinstance(section, dict):
        raise DalabError(f"Expected lines of the form '{kind}: value', but found {section!r:.200}.")
    for key in section:
        if keys is not None and key not in keys:
            raise unknown(kind, key, keys)
    return section


def _variants(section: Any) -> list[Variant]:
    """From a list of methods, or from names that each have a method or their own options."""
    entries = section.items() if isinstance(section, dict) else [(m, m) for m in _choices(section)]
    named = []
    for name, given in entries:
        if isinstance(name, dict):  # a named variant as an item of the list
            named += _variants(name)
            continue
        own = {"method": name} | (given if isinstance(given, dict) else {"method": given or name})
        named.append(Variant(name, own | {"method": "+".join(method_terms(str(own["method"])))}))
    return named


def _tasks(entry: Any) -> list[dict[str, Any]]:
    """A list of settings makes a task of each. A list of sources or targets is pooled."""
    task = dict(_only("task key", entry, TASK_KEYS))
    if not (task.get("source") and task.get("target")):
        raise DalabError(f"Each task needs a source and a target, but one has only {task}.")
    if "ignore_target_labels" in task:
        task["ignore_target_labels"] = as_type(
            "ignore_target_labels", task["ignore_target_labels"], bool
        )
    settings = _choices(task.get("setting"))
    return [task | {"setting": check_setting(setting) if setting else None} for setting in settings]


def expand(grid: dict[str, Any]) -> list[Job]:
    """Every job of a grid, each with its options checked."""
    _only("section", grid, SECTIONS)
    tasks = [task for entry in _choices(grid.get("tasks", [])) for task in _tasks(entry)]
    methods = _variants(grid.get("methods", []))
    options = _only("option", grid.get("options") or {}, None)
    if {"method", "seed"} & set(options):
        raise DalabError("Give methods and seeds in their own sections, not under options.")
    axes = {
        name: _choices(values)
        for name, values in (options | {"seed": grid.get("seeds", 0)}).items()
    }
    count = len(tasks) * len(methods) * math.prod(map(len, axes.values()))
    if not 0 < count <= MAX_RUNS:
        raise DalabError(
            f"The grid makes {count:,} runs. It needs tasks and methods, no empty list, and "
            f"at most {MAX_RUNS:,} runs."
        )
    varied = [name for name, values in axes.items() if len(values) > 1 and name != "seed"]
    jobs = []
    for values in itertools.product(*axes.values()):
        shared = dict(zip(axes, values, strict=True))
        for name, given in variants.expand(methods, shared):
            name = variants.describe(name, {n: given[n] for n in varied if n in given})
            checked = check_request(given).model_dump(exclude_unset=True)
            jobs += [(number, Job(task, checked, name)) for number, task in enumerate(tasks)]
    in_task_order = (job for _, job in sorted(jobs, key=lambda pair: pair[0]))
    return list({job.name: job for job in in_task_order}.values())


def read_grid(file: Path) -> tuple[list[Job], dict[str, Any]]:
    """A grid file's jobs, and its settings for Slurm."""
    if file.stat().st_size > MAX_GRID_BYTES:
        raise DalabError(f"{file} is over the limit of 1 MB for a grid.")
    try:
        with file.open("rb") as opened:
            grid = yaml.load(opened, _TextLoader)
    except yaml.YAMLError as error:
        raise DalabError(f"{file} is not valid YAML: {error}") from None
    jobs = expand(grid)
    slurm = _only("Slurm setting", grid.get("slurm") or {}, None)
    # Only submitit knows these settings' types. YAML would also read the time 1:30:00 as a number.
    plain = re.compile(r"[1-9]\d*|0|true|false", re.IGNORECASE)
    return jobs, {n: yaml.safe_load(v) if plain.fullmatch(str(v)) else v for n, v in slurm.items()}
