"""Rewrite the docs' tables from the recorded results and the real options.

A table sits between `<!-- table: NAME -->` and `<!-- end -->`. With --check, a stale one fails.
"""

import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

import dalab
from dalab import recipes, recorded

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
    values = {
        name: recipes.with_recipe(dalab.Options(**given), regime, 31).model_dump()
        for name, (regime, given) in columns.items()
    }
    table = pd.DataFrame(values).drop(index=["method", "recipe", "image_size"]).astype(str)
    return table[table.nunique(axis=1) > 1].rename_axis("option")


def headlines() -> pd.DataFrame:
    runs = recorded.load("office31")
    runs["method"] = runs["variant"].str.removesuffix(", auto")
    means = 100 * runs.pivot_table("score", ["backbone", "method"], "setting", sort=False)
    means = means.drop(index="uan, w0 = -0.5", level="method").sort_index(
        level=0, ascending=False, sort_remaining=False
    )
    return means.map(lambda x: f"{x:.1f}", na_action="ignore").fillna("")


def across(name: str, by: str, column: str, value: str = "score") -> pd.DataFrame:
    runs = recorded.load(name).round({"commonness": 2})
    return dalab.summarise(runs, [by, column], value)[value].unstack(sort=False).fillna("")


def unknown_shares() -> pd.DataFrame:
    runs = pd.concat([recorded.load("office31"), recorded.load("wide")]).query(
        "variant == 'mcc+uan'"
    )
    runs["data"] = runs["backbone"].where(runs["target"].str.contains("/"), "resnet50, restyled")
    shares = 100 * runs.pivot_table("unknown_share", "data", "setting", sort=False)
    return shares.map(lambda x: f"{x:.1f}", na_action="ignore").fillna("")


def selection() -> pd.DataFrame:
    """Within a task, how the label-free score ranks runs of other methods, options and seeds."""
    pools = {
        "Office-31, six tasks (ResNet-50)": recorded.load("office31").query(
            "backbone == 'resnet50'"
        ),
        "Office-31, ablations": recorded.load("ablations"),
        "Digits": recorded.load("wide").query("backbone == 'cnn'"),
    }
    rows = {}
    for name, pool in pools.items():
        for setting in ("closed", "partial"):
            tasks = [
                runs
                for _, runs in pool.query("setting == @setting and rejected_share == 0").groupby(
                    "task"
                )
            ]
            varied = [runs for runs in tasks if runs["accuracy"].nunique() > 1]
            rho = pd.Series(
                [t["selection_score"].corr(t["accuracy"], method="spearman") for t in varied]
            )
            picked = pd.Series(
                [t["accuracy"].max() - t["accuracy"][t["selection_score"].idxmax()] for t in tasks]
            )
            at_random = pd.Series([t["accuracy"].max() - t["accuracy"].mean() for t in tasks])
            rows[name, setting] = {
                "runs": sum(map(len, tasks)),
                "mean ρ": f"{rho.mean():.2f}",
                "worst ρ": f"{rho.min():.2f}",
                "points lost by its pick": f"{100 * picked.mean():.1f}",
                "by a random pick": f"{100 * at_random.mean():.1f}",
            }
    return pd.DataFrame(rows).T.rename_axis(["pool", "setting"])


def speed() -> pd.DataFrame:
    groups = recorded.load("speed").groupby(["comparison", "side"], sort=False)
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
    "by_task": lambda name: recorded.by_task(recorded.load(name), ["setting", "variant"]),
    "ablations": partial(across, "ablations", "variant", "setting"),
    "commonness": partial(across, "commonness", "variant", "commonness"),
} | {
    f.__name__: f
    for f in (
        options,
        recipe_values,
        headlines,
        unknown_shares,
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
