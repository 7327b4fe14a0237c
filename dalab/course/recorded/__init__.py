"""The results that `benchmarks/` recorded, and the published ones, as tables to read."""

from pathlib import Path

import pandas as pd

from dalab.runs.tables import summarise

FOLDER = Path(__file__).parent


def load(name: str) -> pd.DataFrame:
    """A row for each run. `score` is the H-score where the target has unknowns, else accuracy."""
    runs = pd.read_csv(FOLDER / f"{name}.csv")
    if "source" not in runs:
        return runs

    def initials(domains: str) -> str:
        names = [domain.rpartition("/")[2] for domain in domains.split(",")]
        return "+".join(name[0].upper() if "office31" in domains else name for name in names)

    task = runs["source"].map(initials) + "→" + runs["target"].map(initials)
    return runs.assign(task=task, score=runs["h_score"].fillna(runs["accuracy"]))


def by_task(runs: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """A column for each task, and one for their mean."""
    columns = dict(list(runs.groupby("task", sort=False))) | {"mean": runs}
    scores = {name: summarise(rows, by, "score")["score"] for name, rows in columns.items()}
    return pd.DataFrame(scores).reindex(scores["mean"].index)


def office31(setting: str) -> pd.DataFrame:
    """The six tasks, on frozen features."""
    return by_task(load("office31").query("setting == @setting"), ["backbone", "variant"])


def mixes(by: str | None = None, cases: pd.DataFrame | None = None) -> pd.DataFrame:
    """Points gained over logistic regression where all classes are known; the H-score where not."""

    def summary(rows: pd.DataFrame) -> pd.Series:
        known = rows[rows["h_score"].isna()]
        gain = 100 * (known["accuracy"] - known["probe"])
        return pd.Series(
            {
                "accuracy": 100 * known["accuracy"].mean(),
                "gain": gain.mean(),
                "worst": gain.min(),
                "lose over 10 (%)": 100 * (gain.round(2) < -10).mean(),
                "H-score": 100 * rows["h_score"].mean(),
            }
        )

    cases = load("mixes") if cases is None else cases
    groups = cases.groupby(["backbone", "variant", *([by] if by else [])], sort=False)
    return groups.apply(summary, include_groups=False).round(1)


def published(setting: str) -> pd.DataFrame:
    table = load("published").query("setting == @setting").drop(columns="setting")
    return table.set_index(["backbone", "method"]).astype(object).fillna("")


def reproduction() -> pd.DataFrame:
    """The papers' recipes, fine-tuned on A→W, beside published figures of the same metric."""
    runs = load("finetuning")
    rows = [  # each published figure is scored in its own way
        ("closed", "source_only", "oracle_accuracy", "Source only"),
        ("closed", "mcc", "oracle_accuracy", "MCC"),
        ("universal", "source_only", "h_score", "Source only"),
        ("universal", "uan", "h_score", "UAN"),
    ]
    sizes = runs.groupby("setting")[["backbone", "image_size", "steps"]].first()
    theirs = load("published").groupby(["setting", "method"])["A→W"].first()
    table = {
        (setting, method): {
            "metric": metric,
            "published": theirs[setting, name],
            "ours": summarise(runs, ["setting", "method"], metric)[metric][setting, method],
            "our run": "{}, {} pixels, {} steps".format(*sizes.loc[setting]),
        }
        for setting, method, metric, name in rows
    }
    return pd.DataFrame(table).T.rename_axis(["setting", "method"]).astype(object).fillna("")
