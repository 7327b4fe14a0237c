"""`dalab.compare`: several methods on one task, over seeds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from dalab import recipes
from dalab.data.tasks import Task
from dalab.errors import DalabError
from dalab.methods import Method
from dalab.runs import tables
from dalab.runs.naming import name_of
from dalab.runs.plan import plan
from dalab.runs.run import Run
from dalab.runs.train import train
from dalab.runs.variants import Variant, expand, read_by


def baseline_options(run: Run) -> dict[str, Any]:
    """The options that give source-only a run's backbone, network, schedule and threshold.

    `auto` rejects only on evidence, so its baseline rejects only if it did.
    """
    options = run.options
    given = options.model_dump() if options.recipe == "paper" else dict(run.config["asked"])
    given["threshold"] = options.threshold
    if options.method == "auto":
        if run.predictor.options.regime == "frozen":  # these belong to its own classifier
            given = {name: v for name, v in given.items() if name not in recipes.AUTO_HEAD}
        if options.unknown_share is None:
            given["threshold"] = "auto" if run.diagnostics["rejected_share"] else "none"
    given["backbone"] = options.backbone if run.own_backbone is None else run.own_backbone
    return read_by("source_only", {name: v for name, v in given.items() if name != "method"})


def compare(
    task: Task,
    methods: Sequence[Method | str] | Mapping[str, Any] = ("source_only", "mcc", "uan"),
    seeds: Iterable[int] = (0, 1, 2),
    *,
    trainer: Callable[..., Run] = train,
    progress: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Train each method with each seed: a row for each run. `summarise` averages over the seeds.

    `methods` may map names to variants, as in `{"hot": {"method": "mcc", "temperature": 5}}`. Each
    gets those of `options` that it reads. If source-only is there, it runs with every threshold.
    """
    if "seed" in options:
        raise DalabError("compare takes seeds, such as seeds=[0, 1, 2], and not seed.")
    if isinstance(methods, str | Method):
        methods = [methods]
    pairs = methods.items() if isinstance(methods, Mapping) else [(None, m) for m in methods]
    named: list[Variant] = []
    objects: dict[str, Any] = {}
    for name, given in pairs:
        own: dict[str, Any] = {"method": given}
        if isinstance(given, Mapping):
            own = {"method": name} | dict(given)
        method_name = name_of(own["method"])
        name = name or method_name
        while name in objects:  # two classes of one name, or methods that hold different tensors
            name += "'"
        objects[name] = own["method"]
        named.append(Variant(name, own | {"method": method_name}))

    jobs: list[tuple[str, dict[str, Any]]] = [
        (name, its | {"method": objects.get(name, its["method"])})
        for name, its in expand(named, options)
    ]
    for _, its in jobs:  # a mistake stops us before any training
        plan(task, **its)
    seeds = list(seeds)
    return tables.table(
        tables.row(trainer(task, seed=seed, progress=progress, **its), name)
        for name, its in jobs
        for seed in seeds
    )
