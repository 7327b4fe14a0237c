"""Rewrite the docs' tables from the recorded results and the real options.

A table sits between `<!-- table: NAME -->` and `<!-- end -->`. With --check, a stale one fails.
"""

import re
import sys
from collections.abc import Callable
from itertools import product
from pathlib import Path

import pandas as pd

import dalab
from dalab import recipes, recorded
from dalab.config import check_options

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"(<!-- table: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def options() -> pd.DataFrame:
    fields = dalab.Options.model_fields.items()
    return pd.DataFrame(
        [(f"`{n}`", f.description) for n, f in fields], columns=["option", "meaning"]
    ).set_index("option")


def recipe_values() -> pd.DataFrame:
    columns = {regime: (regime, {"method": "mcc"}) for regime in recipes.DEFAULT}
    columns |= {
        f"paper, {m}": ("pretrained", {"method": m, "recipe": "paper"})
        for m in ("mcc", "dann", "uan")
    }
    columns["frozen, auto"] = ("frozen", {"method": "auto"})
    values = {
        name: recipes.with_recipe(check_options(given), regime, 31).model_dump()
        for name, (regime, given) in columns.items()
    }
    table = (
        pd.DataFrame(values).drop(index=["method", "recipe", "image_size", "regime"]).astype(str)
    )
    return table[table.nunique(axis=1) > 1].rename_axis("option")


def headlines() -> pd.DataFrame:
    runs = recorded.load("office31").query("variant != 'uan, threshold=-0.5'")
    means = 100 * runs.pivot_table("score", ["backbone", "method"], "setting")
    order = product(["resnet50", "dinov2-small"], ["source_only", "dann", "mcc", "uan", "auto"])
    means = means.loc[[row for row in order if row in means.index]]
    return means.map(lambda x: f"{x:.1f}", na_action="ignore").fillna("")


def mixes(by: str | None = None) -> pd.DataFrame:
    table = recorded.mixes(by)
    table = table.query("variant == 'auto'").droplevel("variant") if by else table
    return table.astype(object).fillna("")


def unknown_scores() -> pd.DataFrame:
    cases = recorded.load("mixes").dropna(subset="h_score").query("variant in ['uan', 'auto']")
    cases = cases.assign(found=cases["rejected_share"] > 0)
    columns = {
        "weight_auroc": "AUROC of w_t",
        "familiarity_auroc": "AUROC of the score that is cut",
    }
    means = cases.groupby(["backbone", "variant"], sort=False)[[*columns, "found"]].mean()
    return means.rename(columns=columns | {"found": "share of cases with a cut"}).round(2)


def similarity() -> pd.DataFrame:
    runs = recorded.load("office31").query("variant == 'uan'")
    return (
        runs.groupby("backbone", sort=False)
        .mean(numeric_only=True)
        .filter(regex="d′|AUROC")
        .round(2)
    )


def finetuning() -> pd.DataFrame:
    scores = {
        "accuracy": "accuracy",
        "mean_class_accuracy": "class mean",
        "mean_class_accuracy_otsu": "class mean, automatic w0",
        "mean_class_accuracy_unrejected": "class mean, none rejected",
        "h_score": "H-score",
        "h_score_otsu": "H-score, automatic w0",
    }
    table = dalab.summarise(recorded.load("finetuning"), ["setting", "method"], list(scores))
    table.loc["closed", list(scores)[2:]] = ""  # nothing is rejected there
    return table.rename(columns=scores)


def digits() -> pd.DataFrame:
    return recorded.by_task(recorded.load("digits"), ["variant"]).T.rename_axis("task")


def selection() -> pd.DataFrame:
    """Within a task, how the label-free score ranks runs of other methods and seeds."""
    pools = {
        "Office-31, ResNet-50": recorded.load("office31").query("backbone == 'resnet50'"),
        "Digits": recorded.load("digits"),
    }
    rows = {}
    for name, pool in pools.items():
        kept = pool.query("setting != 'universal' and rejected_share == 0")
        for setting, runs in kept.groupby("setting"):
            tasks = [t for _, t in runs.groupby("task") if t["accuracy"].nunique() > 1]
            rho = pd.Series([t["selection_score"].corr(t["accuracy"], "spearman") for t in tasks])
            best = pd.Series([t["accuracy"].max() for t in tasks])
            picked = pd.Series([t["accuracy"][t["selection_score"].idxmax()] for t in tasks])
            at_random = pd.Series([t["accuracy"].mean() for t in tasks])
            rows[name, setting] = {
                "runs": sum(map(len, tasks)),
                "mean ρ": f"{rho.mean():.2f}",
                "worst ρ": f"{rho.min():.2f}",
                "points lost by its pick": f"{100 * (best - picked).mean():.1f}",
                "by a random pick": f"{100 * (best - at_random).mean():.1f}",
            }
    return pd.DataFrame(rows).T.rename_axis(["pool", "setting"])


def speed(processor: str) -> pd.DataFrame:
    rows = recorded.load("speed")
    groups = rows[rows["processor"] == processor].groupby(["comparison", "side"], sort=False)
    seconds = groups["seconds"].agg(lambda s: f"{s.median():.3g} ({s.min():.3g} to {s.max():.3g})")
    memory = groups["gigabytes"].median().map("{:.2f}".format, na_action="ignore")
    accuracy = (100 * groups["accuracy"].median()).map("{:.1f}".format, na_action="ignore")
    return pd.DataFrame({"seconds": seconds, "peak GB": memory, "accuracy": accuracy}).fillna("")


def scale() -> pd.DataFrame:
    table = recorded.load("scale").select_dtypes("number")
    table.index = [f"{row.images:,} images, {row.classes:,} classes" for row in table.itertuples()]
    return table.drop(columns=["images", "classes"]).T.map("{:.2f}".format).rename_axis("")


def provenance(*names: str) -> pd.DataFrame:
    columns = ["commit", "hardware", "torch", "date"]
    rows = [
        recorded.load(name)[columns].drop_duplicates().assign(file=f"`{name}.csv`")
        for name in names
    ]
    return pd.concat(rows).set_index("file")


TABLES: dict[str, Callable[..., pd.DataFrame]] = {
    "office31": recorded.office31,
    "published": recorded.published,
    "reproduction": recorded.reproduction,
} | {
    f.__name__: f
    for f in (
        options,
        recipe_values,
        headlines,
        mixes,
        unknown_scores,
        similarity,
        finetuning,
        digits,
        selection,
        speed,
        scale,
        provenance,
    )
}


def filled(block: re.Match[str]) -> str:
    name, *arguments = block[2].split()
    table = TABLES[name](*arguments).reset_index().astype(str)
    rows = [table.columns.astype(str), ["---"] * table.shape[1], *table.to_numpy()]
    return block[1] + "\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows) + "\n" + block[3]


if __name__ == "__main__":
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        text = page.read_text("utf-8")
        if (fresh := BLOCK.sub(filled, text)) != text:
            if "--check" in sys.argv:
                sys.exit(f"A table in {page.name} is out of date: run scripts/fill_tables.py.")
            page.write_text(fresh, "utf-8")
