"""Regenerate the recorded accuracy tables in dalab/course/recorded/.

python benchmarks/accuracy.py [SUITE ...]
python benchmarks/accuracy.py office31 --recipe paper --finetune --runs runs/paper
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from itertools import permutations, product
from pathlib import Path
from typing import Any

from record import RECORDED, record
from sklearn.metrics import roc_auc_score

import dalab
from dalab.runs import tables

type Options = dict[str, Any]
type Cases = Iterator[tuple[Options, dict[str, Options]]]  # a task, and the variants to run on it

DOMAINS = ["office31/amazon", "office31/dslr", "office31/webcam"]
DIGITS = ["digits/printed", "digits/mnist", "digits/uci", "digits/blend"]
GROUPS = ["source-private", "source-shared", "target-shared", "target-private"]

KEEPING = {name: {"method": name} for name in ("source_only", "dann", "mcc", "auto")}
REJECTING = {
    "source_only, threshold=auto": {"method": "source_only", "threshold": "auto"},
    "uan": {"method": "uan"},
    "uan, threshold=-0.5": {"method": "uan", "threshold": -0.5},
    "auto": {"method": "auto"},
}
BY_SETTING = {"closed": KEEPING, "partial": KEEPING, "universal": REJECTING}
RESNET_ONLY = ("dann", "uan, threshold=-0.5")


def office31() -> Cases:
    for backbone, (source, target), setting in product(
        ["resnet50", "dinov2-small"], permutations(DOMAINS, 2), BY_SETTING
    ):
        variants = {
            name: options | {"backbone": backbone}
            for name, options in BY_SETTING[setting].items()
            if backbone == "resnet50" or name not in RESNET_ONLY
        }
        yield {"source": source, "target": target, "setting": setting}, variants


def digits() -> Cases:
    """Every closed pair, with features learned from scratch."""
    variants = {name: KEEPING[name] for name in ("source_only", "mcc", "auto")}
    for source, target in permutations(DIGITS, 2):
        yield {"source": source, "target": target, "setting": "closed"}, variants


SUITES: dict[str, Callable[[], Cases]] = {"office31": office31, "digits": digits}


def as_published(cases: Cases, finetune: bool) -> Cases:
    """The papers' recipes, with a target accuracy curve: published figures take its peak."""
    recipe = {"recipe": "paper", "finetune": finetune, "observations": 20}
    for task, variants in cases:
        names = ("source_only", "source_only, threshold=auto", "mcc", "uan")
        papers = {name: v | recipe for name, v in variants.items() if name in names}
        yield task, {name: v for name, v in papers.items() if v.get("backbone") == "resnet50"}


def similarity(run: dalab.Run) -> dict[str, float]:
    """Each group's mean d′, and how well it tells shared from private examples on each side."""
    groups, d = run.outputs["group"], run.outputs["domain_similarity"]
    if groups.nunique() < len(GROUPS):
        return {}
    found = {f"d′, {group}": d[groups == group].mean() for group in GROUPS}
    for side, higher in (("source", "source-private"), ("target", "target-shared")):
        rows = run.outputs["side"] == side
        found[f"AUROC, {side}"] = roc_auc_score(groups[rows] == higher, d[rows])
    return found


def measure(cases: Cases, seeds: int, runs: Path | None) -> Iterator[dict[str, Any]]:
    for arguments, variants in cases:
        task = dalab.load_task(**arguments)
        for (name, options), seed in product(variants.items(), range(seeds)):
            place = "-".join([*arguments.values(), name, options.get("backbone", ""), str(seed)])
            out = runs and runs / place.replace("/", "_")
            run = dalab.train(task, seed=seed, out=out, progress=bool(runs), **options)
            row = tables.row(run, name) | similarity(run)
            if "target_accuracy" in run.history:
                row["oracle_accuracy"] = run.history["target_accuracy"].max()
            yield row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(SUITES), help=", ".join(SUITES))
    parser.add_argument("--recipe", choices=["default", "paper"], default="default")
    parser.add_argument("--finetune", action="store_true", help="with the paper recipe")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--runs", type=Path, help="keep the runs here, so that the command resumes")
    arguments = parser.parse_args()
    if arguments.finetune and (arguments.recipe != "paper" or not arguments.runs):
        parser.error("--finetune goes with --recipe paper and --runs")
    warnings.simplefilter("ignore", dalab.errors.DalabWarning)
    for suite in arguments.suites:
        chosen, name = SUITES[suite](), suite
        if arguments.recipe == "paper":
            chosen = as_published(chosen, arguments.finetune)
            name += "_paper" if arguments.finetune else "_paper_frozen"
        record(
            tables.table(measure(chosen, arguments.seeds, arguments.runs)), RECORDED / f"{name}.csv"
        )
