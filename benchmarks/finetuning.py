"""Fine-tune on amazon → webcam with a paper's recipe, beside its own source-only.

    python benchmarks/finetuning.py mcc runs/mcc --steps 600 --image-size 128
    python benchmarks/finetuning.py uan runs/uan --steps 1200 --image-size 96 \\
        --backbone resnet18.tv_in1k --lr 0.01 --lr-decay 20

Without those reductions it runs the recipe at full size, which wants a GPU. The same command
resumes. It writes finetuning.csv and finetuning_curves.csv in dalab/course/recorded/.
"""

import argparse
from pathlib import Path

import pandas as pd
import torch
from record import RECORDED, record

import dalab
from dalab.auto.threshold import otsu
from dalab.runs import tables
from dalab.runs.compare import baseline_options

SETTINGS = {"mcc": "closed", "uan": "universal"}
POINTS = 30  # on each curve of losses


def scores(run: dalab.Run) -> dict[str, object]:
    """With the best accuracy on the way, and the scores at two other thresholds."""
    w_t = run.target["weight"]
    automatic = run.evaluate(w_t < otsu(torch.tensor(w_t.to_numpy())))
    return tables.row(run) | {
        "steps": run.options.steps,
        "image_size": run.options.image_size,
        "oracle_accuracy": run.history["target_accuracy"].max(),
        "mean_class_accuracy_otsu": automatic["mean_class_accuracy"],
        "h_score_otsu": automatic["h_score"],
        "mean_class_accuracy_unrejected": run.evaluate(False)["mean_class_accuracy"],
    }


def curves(run: dalab.Run) -> pd.DataFrame:
    """The history in stretches: each loss's mean, and the accuracy if it was taken at the end."""
    history, options = run.history, run.options
    stretches = history.groupby((history["step"] - 1) * POINTS // len(history))
    which = {"setting": run.config["setting"], "method": options.method, "seed": options.seed}
    return stretches.mean().assign(step=stretches["step"].max(), **which)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=SETTINGS)
    parser.add_argument("folder", type=Path, help="where the runs are kept")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--backbone")
    parser.add_argument("--lr", type=float)
    parser.add_argument("--lr-decay", type=float)
    parser.add_argument("--seeds", type=int, default=1)
    given = vars(parser.parse_args())
    method, folder, seeds = (given.pop(name) for name in ("method", "folder", "seeds"))
    task = dalab.load_task("office31/amazon", "office31/webcam", setting=SETTINGS[method])
    recipe, runs = {"recipe": "paper", "finetune": True, "observations": 10} | given, []
    for seed in range(seeds):
        run = dalab.train(task, method, out=folder / f"{method}-{seed}", seed=seed, **recipe)
        baseline = baseline_options(run)
        runs += [dalab.train(task, "source_only", out=folder / f"source-{seed}", **baseline), run]
    for name, table in (
        ("finetuning", tables.table(map(scores, runs))),
        ("finetuning_curves", pd.concat(map(curves, runs))),
    ):
        file = RECORDED / f"{name}.csv"
        others = pd.read_csv(file).query("setting != @task.setting") if file.exists() else None
        record(table, file, others)
