"""Time everything that a user waits for, at Office-31's size and at ten times that.

    python benchmarks/scale.py

The images are generated, and the backbone is small. It writes dalab/course/recorded/scale.csv.
"""

import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from PIL import Image
from record import RECORDED, record
from workloads import peak_gigabytes, timed

import dalab
from dalab import analysis, plot

SIZES = [(4_000, 31), (40_000, 31), (40_000, 1_000)]  # images and classes
FIGURES = [plot.class_correlation, plot.confusion_matrix, plot.class_shares, plot.transferability]
FIGURES += [plot.threshold_sweep, plot.reliability, plot.training_curves]


def generate(folder: Path, images: int, classes: int) -> None:
    rng = np.random.default_rng(0)
    patterns = rng.integers(40, 216, (classes, 4, 4, 3))
    for number in range(images):
        side, k = ("source", "target")[number % 2], number // 2 % classes
        blocks = patterns[k] + rng.integers(-20, 20, (4, 4, 3)) + 20 * (side == "target")
        (folder / side / str(k)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(blocks.astype(np.uint8)).resize((96, 96)).save(
            folder / side / str(k) / f"{number}.jpg"
        )


def waits(size: tuple[int, int]) -> dict[str, float]:
    found: dict[str, float] = {"images": size[0], "classes": size[1]}

    def wait(name: str, work: Callable[[], Any]) -> Any:
        result, found[name] = timed(work)
        return result

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        os.environ["DALAB_CACHE"] = str(folder / "cache")
        generate(folder, *size)
        task = wait("load_task", lambda: dalab.load_task(folder / "source", folder / "target"))
        options = {"backbone": "resnet18.tv_in1k", "image_size": 32, "progress": False}
        run = wait("train, cold", lambda: dalab.train(task, **options))
        wait("train, warm", lambda: dalab.train(task, **options))
        wait("train mcc, warm", lambda: dalab.train(task, "mcc", **options))
        wait("save and load", lambda: dalab.load_run(run.save(folder / "run")))
        wait("predict the target", lambda: run.predict(folder / "target"))
        wait("predict one image", lambda: run.predict(task.target.items[0]))
        wait("analysis", lambda: [analysis.confused_pairs(run), analysis.check_first(run)])
        found["slowest plot"] = max(
            timed(lambda f=f: f(run).figure.canvas.draw())[1] for f in FIGURES
        )
        wait("t-SNE", lambda: plot.tsne(run).figure.canvas.draw())
        plt.close("all")
    return found | {"gigabytes": peak_gigabytes(), "accuracy": run.metrics["accuracy"]}


if __name__ == "__main__":
    # A process for each size, so that each has its own peak of memory.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        table = pd.DataFrame(pool.map(waits, SIZES))
    print(table.round(2).T)
    record(table, RECORDED / "scale.csv")
