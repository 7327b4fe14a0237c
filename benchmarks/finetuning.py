"""Fine-tune ResNet-50 on amazon → webcam with the papers' recipes, each beside its source-only.

    python benchmarks/finetuning.py runs/finetuning --steps 600 --image-size 128

Without those two options it runs the recipes at full size, which wants a GPU. The same command
resumes. It writes finetuning.csv and finetuning_curves.csv in dalab/course/recorded/.
"""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd
from record import RECORDED, record

import dalab
from dalab.recipes import PAPER
from dalab.runs import tables

# The paper recipe for source_only is MCC's. Beside UAN it gets UAN's head, optimiser and w0.
UAN_RECIPE = ("steps", "lr", "lr_decay", "weight_decay", "bottleneck", "head")
AS_UAN = {name: PAPER["uan"][name] for name in UAN_RECIPE} | {"balanced": True, "threshold": -0.5}
RUNS: dict[tuple[str, str], dict[str, Any]] = {
    ("closed", "mcc"): {},
    ("closed", "source_only"): {},
    ("universal", "uan"): {},
    ("universal", "source_only"): AS_UAN,
}
POINTS = 30  # on each curve of losses


def curves(run: dalab.Run) -> pd.DataFrame:
    """The history in stretches: each loss's mean, and the accuracy if it was taken at the end."""
    history = run.history
    stretches = history.groupby((history["step"] - 1) * POINTS // len(history))
    return stretches.mean().assign(step=stretches["step"].max())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the runs are kept")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--seeds", type=int, default=1)
    reductions = {name: v for name, v in vars(parser.parse_args()).items() if v is not None}
    folder, seeds = reductions.pop("folder"), reductions.pop("seeds")
    rows, histories = [], []
    for seed in range(seeds):
        for (setting, method), options in RUNS.items():
            task = dalab.load_task("office31/amazon", "office31/webcam", setting=setting)
            out = folder / f"{setting}-{method}-{seed}"
            recipe = {"recipe": "paper", "finetune": True, "observations": 10, "seed": seed}
            run = dalab.train(task, method, out=out, **recipe | options | reductions)
            size = {"steps": run.options.steps, "image_size": run.options.image_size}
            peak = {"oracle_accuracy": run.history["target_accuracy"].max()}
            rows.append(tables.row(run, method) | size | peak)
            histories.append(curves(run).assign(setting=setting, method=method, seed=seed))
            record(tables.table(rows), RECORDED / "finetuning.csv")
            record(pd.concat(histories), RECORDED / "finetuning_curves.csv")
