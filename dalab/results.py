"""Many runs as one tidy table. `compare`, sweeps and the benchmarks make their rows here."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from dalab import metrics
from dalab.errors import DalabError
from dalab.recipes import default_threshold

if TYPE_CHECKING:
    from dalab.data.tasks import Task
    from dalab.methods import Method
    from dalab.run import Run

DIAGNOSTICS = ("unknown_share", "rejected_share", "selection_score", "source_accuracy")
COLUMNS = (
    *("source", "target", "setting", "commonness", "method", "backbone", "threshold", "seed"),
    *metrics.NAMES,
    *DIAGNOSTICS,
    "seconds",
)


def row(run: "Run") -> dict[str, Any]:
    """One run as one row."""
    known = run.config | run.config["options"] | run.metrics | run.diagnostics
    return {name: known.get(name) for name in COLUMNS}


def table(rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    frame = pd.DataFrame(list(rows))
    return frame.astype({name: float for name in (*metrics.NAMES, *DIAGNOSTICS) if name in frame})


def fair_options(name: str, among: Sequence[str], options: Mapping[str, Any]) -> dict[str, Any]:
    """One method's options in a comparison: source-only rejects too, if another method does."""
    rejecting = [
        default_threshold(n, options.get("recipe")) for n in among if "uan" in n.split("+")
    ]
    if name == "source_only" and rejecting:
        return {"threshold": rejecting[0]} | dict(options)
    return dict(options)


def baseline_options(run: "Run") -> dict[str, Any]:
    """The options that give source-only the same network, schedule and threshold as a run."""
    ours = {"agreement": 0.0, "drop_absent": False}  # these belong to mcc
    return run.options.model_dump(exclude={"method"}) | ours


def compare(
    task: "Task",
    methods: "Sequence[Method | str]" = ("source_only", "mcc", "uan"),
    seeds: Iterable[int] = (0, 1, 2),
    *,
    trainer: "Callable[..., Run] | None" = None,
    **options: Any,
) -> pd.DataFrame:
    """Train each method with each seed: a row for each run. `summarise` averages over the seeds."""
    from dalab.experiment import train
    from dalab.methods import as_method
    from dalab.planning import plan

    if "seed" in options:
        raise DalabError("compare takes seeds, such as seeds=[0, 1, 2], and not seed.")
    methods, seeds = [methods] if isinstance(methods, str) else methods, list(seeds)
    names = [as_method(method).name for method in methods]
    each = [fair_options(name, names, options) for name in names]
    for method, its in zip(methods, each, strict=True):  # a mistake stops us before any training
        plan(task, method, **{name: value for name, value in its.items() if name != "progress"})
    return table(
        row((trainer or train)(task, method, seed=seed, **its))
        for method, its in zip(methods, each, strict=True)
        for seed in seeds
    )


def over_seeds(results: pd.DataFrame, by: Sequence[str], values: Sequence[str]) -> pd.DataFrame:
    """Each seed's mean over whatever `by` leaves out (such as tasks), in percent."""
    groups = results.groupby([*by, "seed"], sort=False, dropna=False)
    return (100 * groups[list(values)].mean()).reset_index()


def summarise(
    results: pd.DataFrame,
    by: str | Sequence[str] = "method",
    values: str | Sequence[str] | None = None,
) -> pd.DataFrame:
    """A table to read: percentages, as mean ± standard deviation over seeds."""
    by = [by] if isinstance(by, str) else list(by)
    if values is None:
        values = [name for name in metrics.NAMES if name in results and results[name].notna().any()]
    values = [values] if isinstance(values, str) else list(values)

    def spread(scores: pd.Series) -> str:
        deviation = f" ± {scores.std():.1f}" if scores.count() > 1 else ""
        return f"{scores.mean():.1f}{deviation}" if scores.count() else ""

    groups = over_seeds(results, by, values).groupby(by, sort=False, dropna=False)
    return groups[values].agg(spread) if values else groups.size().to_frame("seeds")
