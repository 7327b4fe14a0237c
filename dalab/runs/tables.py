"""Many runs as one tidy table. `compare`, sweeps and the benchmarks make their rows here."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from dalab import metrics

if TYPE_CHECKING:
    from dalab.runs.run import Run

DIAGNOSTICS = ("unknown_share", "rejected_share", "selection_score", "source_accuracy")
COLUMNS = (
    *("source", "target", "setting", "commonness", "method", "backbone", "threshold", "seed"),
    *metrics.NAMES,
    *DIAGNOSTICS,
    *("seconds", "data_id"),
)
NOT_A_CONFIGURATION = ("seed", "device", "observations")


def row(run: "Run", variant: str | None = None) -> dict[str, Any]:
    """One run as one row. `variant` names it, and `options` holds what was asked for."""
    known = run.config | run.config["options"] | run.metrics | run.diagnostics
    asked = {name: v for name, v in run.config["asked"].items() if name not in NOT_A_CONFIGURATION}
    options = json.dumps(asked | {"code": run.config["code_id"][:8]}, sort_keys=True)
    named = {"variant": variant or known["method"], "options": options}
    return {name: known.get(name) for name in COLUMNS} | named


def table(rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    frame = pd.DataFrame(list(rows))
    return frame.astype({name: float for name in (*metrics.NAMES, *DIAGNOSTICS) if name in frame})


def _differences(options: pd.Series) -> pd.Series:
    """For each of these rows, the options that set it apart from the others, as words."""
    asked = pd.DataFrame(map(json.loads, options.fillna("{}")), options.index, dtype=object)
    written = asked.astype(str)
    plain = written.drop(columns="code", errors="ignore")
    if len(plain.drop_duplicates()) == len(written.drop_duplicates()):
        written = plain  # the code is named only where nothing else differs
    differing = asked[written.columns[written.nunique(dropna=False) > 1]]
    words = (
        "".join(f", {k}={v}" for k, v in row.dropna().items()) for _, row in differing.iterrows()
    )
    return pd.Series(words, options.index)


def _tell_apart(results: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """Lengthen a row's name wherever it would stand for several configurations."""
    results, name = results.reset_index(drop=True), "method" if "method" in by else by[-1]
    if name == "method" and "variant" in results and "variant" not in by:
        results["method"] = results["variant"]
    if "options" in results:
        endings = results.groupby(list(by), dropna=False)["options"].transform(_differences)
        if endings.any():
            results[name] = results[name].astype(str) + endings
    return results


def over_seeds(
    results: pd.DataFrame, by: str | Sequence[str] | None, values: Sequence[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Each seed's scores in percent, under the columns that name a row; and those columns."""
    if by is None:
        varied = [n for n in ("source", "target", "setting") if len(set(results.get(n, []))) > 1]
        tasks = results.get("data_id", pd.Series()).nunique()
        told = len(results[varied].drop_duplicates()) if varied else 1
        by = [*varied, *(["data_id"] if tasks > told else []), "method"]
    by = [by] if isinstance(by, str) else list(by)
    groups = _tell_apart(results, by).groupby([*by, "seed"], sort=False, dropna=False)
    return (100 * groups[list(values)].mean()).reset_index(), by


def summarise(
    results: pd.DataFrame,
    by: str | Sequence[str] | None = None,
    values: str | Sequence[str] | None = None,
) -> pd.DataFrame:
    """A table to read: percentages, as mean ± standard deviation over seeds.

    There is a row for each task and configuration. Naming the columns in `by` averages over the
    tasks that they leave out. To average over configurations too, drop the `options` column.
    """
    if values is None:
        values = [name for name in metrics.NAMES if name in results and results[name].notna().any()]
    values = [values] if isinstance(values, str) else list(values)

    def spread(scores: pd.Series) -> str:
        deviation = f" ± {scores.std():.1f}" if scores.count() > 1 else ""
        return f"{scores.mean():.1f}{deviation}" if scores.count() else ""

    scores, by = over_seeds(results, by, values)
    groups = scores.groupby(by, sort=False, dropna=False)
    return groups[values].agg(spread) if values else groups.size().to_frame("seeds")
