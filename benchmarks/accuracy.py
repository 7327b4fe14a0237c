"""Regenerate the recorded accuracy tables in dalab/course/recorded/.

python benchmarks/accuracy.py [SUITE ...]
python benchmarks/accuracy.py office31 --recipe paper --finetune --runs runs/paper
"""

import argparse
import json
from collections.abc import Callable, Iterator
from itertools import permutations, product
from pathlib import Path
from typing import Any

import pandas as pd
from record import RECORDED, record
from restyle import restyled

import dalab
from dalab import results
from dalab.data.splits import standard_split
from dalab.runs.grid import Job
from dalab.engine.progress import progress_bar
from dalab.recipes import PLAIN
from dalab.runs.sweep import run_job, sweep

Options = dict[str, Any]
Cases = Iterator[tuple[Options, dict[str, Options]]]  # a task, and the variants to run on it

DOMAINS = ["office31/amazon", "office31/dslr", "office31/webcam"]
BACKBONES = ["resnet50", "dinov2"]
DIGIT_PAIRS = ["printed mnist", "printed uci", "mnist uci", "uci mnist", "mnist blend"]

KEEPING = {"source_only": {"method": "source_only"}, "mcc": {"method": "mcc"}}
REJECTING = {
    "source_only, auto": {"method": "source_only", "threshold": "auto"},
    "mcc+uan": {"method": "mcc+uan"},
}
UAN = {"uan": {"method": "uan"}, "uan, w0 = -0.5": {"method": "uan", "threshold": -0.5}}
BY_SETTING = {
    "closed": KEEPING | {"mcc+uan": REJECTING["mcc+uan"]},
    "partial": KEEPING | {"mcc+uan": REJECTING["mcc+uan"]},
    "open": REJECTING,
    "universal": REJECTING | UAN,
}


def with_options(variants: dict[str, Options], **options: Any) -> dict[str, Options]:
    return {name: variant | options for name, variant in variants.items()}


def restyled_targets() -> list[str]:
    return [str(restyled("office31/webcam", "drawing")), str(restyled("office31/dslr", "degraded"))]


def office31() -> Cases:
    for backbone, (source, target), setting in product(
        BACKBONES, permutations(DOMAINS, 2), BY_SETTING
    ):
        task = {"source": source, "target": target, "setting": setting}
        yield task, with_options(BY_SETTING[setting], backbone=backbone)


def scenarios() -> Cases:
    """Two sources and one target, then one source and two targets."""
    for one, setting in product(DOMAINS, ["closed", "partial"]):
        rest = ",".join(domain for domain in DOMAINS if domain != one)
        for source, target in ((rest, one), (one, rest)):
            yield {"source": source, "target": target, "setting": setting}, KEEPING


def commonness() -> Cases:
    """Amazon to webcam. The classes that are not shared are split evenly between the two sides."""
    source, target = standard_split(dalab.load_task(DOMAINS[0], DOMAINS[2]).classes, "universal")
    classes = list(dict.fromkeys(source + target))  # the standard shared ten come first
    for shared in (31, 25, 20, 15, 10, 5, 2):
        middle = (shared + 31) // 2
        kept = {
            "source_classes": classes[:middle],
            "target_classes": classes[:shared] + classes[middle:],
        }
        yield (
            {"source": DOMAINS[0], "target": DOMAINS[2]} | kept,
            REJECTING | UAN | {"mcc": KEEPING["mcc"]},
        )


def wide() -> Cases:
    pairs = [[f"digits/{name}" for name in pair.split()] for pair in DIGIT_PAIRS]
    pairs += [[DOMAINS[0], target] for target in restyled_targets()]
    for (source, target), setting in product(pairs, ["closed", "partial", "universal"]):
        variants = {name: v for name, v in BY_SETTING[setting].items() if name != "uan"}
        yield {"source": source, "target": target, "setting": setting}, variants


def ablations() -> Cases:
    """Each of our additions switched off in turn, on the development photographs."""
    without = {
        "mcc": {},
        "no square root": {"square_root": False},
        "no centring": {"centre_domains": False},
        "no whitening": {"whiten": False},
        "BatchNorm head": {"head": "batchnorm"},
        "no dropout": {"dropout": 0},
        "no warm-up": {"warm_up": 0},
        "no agreement": {"agreement": 0},
        "absent classes kept": {"drop_absent": False},
        "no MCC term": {"mu": 0},
        "plain MCC loss": PLAIN,
    }
    shared = {"mcc+uan": {}, "no w_t in MCC": {"mcc_on_shared": False}, "no alignment": {"lam": 0}}
    for target in [*DOMAINS[1:], *restyled_targets()]:
        task = {"source": DOMAINS[0], "target": target}
        for setting in ("closed", "partial"):
            yield task | {"setting": setting}, with_options(without, method="mcc") | KEEPING
        yield task | {"setting": "universal"}, with_options(shared, method="mcc+uan")


SUITES: dict[str, Callable[[], Cases]] = {
    suite.__name__: suite for suite in (office31, scenarios, commonness, wide, ablations)
}


def as_published(cases: Cases, finetune: bool) -> Cases:
    """The papers' recipes, with a target accuracy curve: published figures take its peak."""
    recipe = {"recipe": "paper", "finetune": finetune, "observations": 20}
    for task, variants in cases:
        papers = {name: v for name, v in variants.items() if name in ("source_only", "mcc", "uan")}
        resnet = {name: v for name, v in papers.items() if v.get("backbone") != "dinov2"}
        yield task, with_options(resnet, **recipe)


def measure(cases: Cases, seeds: int, runs: Path | None) -> pd.DataFrame:
    jobs = [
        (name, Job(task, options | {"seed": seed}))
        for task, variants in cases
        for (name, options), seed in product(variants.items(), range(seeds))
    ]
    if runs:
        table = sweep([job for _, job in jobs], runs)
        curves = (
            pd.read_csv(runs / f / "history.csv") for f in table.query("status == 'done'")["folder"]
        )
        oracle = {
            "oracle_accuracy": pd.Series(
                c.get("target_accuracy", pd.Series()).max() for c in curves
            )
        }
    else:
        with progress_bar("Runs", len(jobs), show=True) as bar:
            table, oracle = (
                results.table((run_job(job, None), bar.update())[0] for _, job in jobs),
                {},
            )
    if (table["status"] != "done").any():
        raise SystemExit("\n".join(table["error"].unique()))
    # A restyled target is a folder in the cache: record its name, not its place.
    table["target"] = [Path(t).name if Path(t).is_absolute() else t for t in table["target"]]
    described = {
        "variant": [name for name, _ in jobs],
        "options": [json.dumps(job.options) for _, job in jobs],
    }
    return table[list(results.COLUMNS)].assign(**described, **oracle)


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
    for suite in arguments.suites:
        chosen, name = SUITES[suite](), suite
        if arguments.recipe == "paper":
            chosen = as_published(chosen, arguments.finetune)
            name += "_paper" if arguments.finetune else "_paper_frozen"
        record(measure(chosen, arguments.seeds, arguments.runs), RECORDED / f"{name}.csv")
