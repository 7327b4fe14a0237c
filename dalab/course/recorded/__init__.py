"""The results that `benchmarks/` recorded, and the published ones, as tables to read."""

from pathlib import Path

import pandas as pd

from dalab.runs.tables import summarise

FOLDER = Path(__file__).parent


def load(name: str) -> pd.DataFrame:
    """A row for each run. `score` is the H-score where the target has unknowns, else accuracy."""
    runs = pd.read_csv(FOLDER / f"{name}.csv")
    if "h_score" not in runs:
        return runs

    def initials(domains: str) -> str:
        names = [domain.rpartition("/")[2] for domain in domains.split(",")]
        return "+".join(name[0].upper() if "office31" in domains else name for name in names)

    task = runs["source"].map(initials) + "→" + runs["target"].map(initials)
    return runs.assign(task=task, score=runs["h_score"].fillna(runs["accuracy"]))


def by_task(runs: pd.DataFrame, by: list[str], **means: pd.DataFrame) -> pd.DataFrame:
    """A column for each task, one for their mean, and one for the mean of each named subset."""
    columns = dict(list(runs.groupby("task", sort=False))) | {"mean": runs} | means
    scores = {name: summarise(rows, by, "score")["score"] for name, rows in columns.items()}
    return pd.DataFrame(scores).reindex(scores["mean"].index)


def office31(setting: str) -> pd.DataFrame:
    """Our six tasks. The defaults were developed on the two whose source is amazon."""
    runs = load("office31").query("setting == @setting")
    held_out = runs[runs["source"] != "office31/amazon"]
    return by_task(runs, ["backbone", "variant"], **{"held-out four": held_out})


def published(setting: str) -> pd.DataFrame:
    table = load("published").query("setting == @setting").drop(columns="setting")
    return table.set_index(["backbone", "method"]).astype(object).fillna("")


def reproduction() -> pd.DataFrame:
    """The papers' recipes with fine-tuning, beside the published means. They need a GPU."""
    names = {"Source only": "source_only", "MCC": "mcc", "UAN": "uan"}
    theirs = load("published").query("`read from` != 'uniood' and method in @names")
    table = theirs.assign(variant=theirs["method"].map(names)).set_index(["setting", "variant"])
    table = table[["mean"]].rename(columns={"mean": "published"})
    if not (FOLDER / "office31_paper.csv").exists():
        return table.assign(score="not run", oracle_accuracy="not run")
    ours = summarise(load("office31_paper"), ["setting", "variant"], ["score", "oracle_accuracy"])
    return table.join(ours).fillna("not run")
