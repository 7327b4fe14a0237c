"""One side of one speed comparison. `speed.py` runs each in a process of its own."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice, permutations
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import dalab
from dalab.data.images import read_image
from dalab.engine.features import load_inputs
from dalab.runs.plan import plan
from dalab.runs.train import assemble, read

type Figures = dict[str, float]

GPU = torch.cuda.is_available()
PRECISION = os.environ.get("BENCHMARK_PRECISION", "auto")
BATCH = 36 if GPU else 12  # the papers' 36 would take 8 GB in float32
DOMAINS = ["office31/amazon", "office31/dslr", "office31/webcam"]


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    result = work()
    if GPU:
        torch.cuda.synchronize()
    return result, time.perf_counter() - began


def peak_gigabytes() -> float:
    if GPU:
        return torch.cuda.max_memory_reserved() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e6
    )


def finetune(side: str, method: str) -> Figures:
    """Seconds for one step of the paper's recipe, with its share of decoding the images."""
    warm_up, count, decoding = (20, 200, 0.0) if GPU else (1, 3, 0.0)
    if side == "reference":
        import baselines

        steps = baselines.finetuning_steps(method, BATCH)
        _, first = timed(lambda: list(islice(steps, warm_up)))
        _, seconds = timed(lambda: list(islice(steps, count)))
    else:
        task = dalab.load_task(DOMAINS[0], DOMAINS[2])
        planned = plan(
            task, method, recipe="paper", finetune=True, batch_size=BATCH, precision=PRECISION
        )
        assembly, start_up = timed(lambda: assemble(planned, read(planned)))
        decoding, times = start_up / planned.options.steps, [time.perf_counter()]

        def note_the_time() -> None:
            if assembly.state.step in (warm_up, warm_up + count):
                timed(lambda: None)  # waits for the GPU
                times.append(time.perf_counter())
            if len(times) == 3:
                raise StopIteration

        with suppress(StopIteration):
            assembly.train(note_the_time)
        first, seconds = np.diff(times)
    return {
        "seconds": seconds / count + decoding,
        "gigabytes": peak_gigabytes(),
        "warm_up_seconds": first,
    }


def features_of(task: dalab.Task, precision: str = PRECISION) -> tuple[torch.Tensor, ...]:
    planned = plan(task, "mcc", backbone="resnet50", precision=precision)
    x = load_inputs(task.examples.items, task.digests, planned.options, None, planned.runtime)
    return x.split([len(task.source), len(task.target)])


def cached_mcc(side: str) -> Figures:
    """From amazon's and webcam's features to predictions: 440 steps of 128 + 128, three seeds."""
    import baselines

    task = dalab.load_task(DOMAINS[0], DOMAINS[2])
    (x_s, x_t), labels = features_of(task, "auto"), torch.tensor(task.labels)
    y_s, y_t = labels.split([len(x_s), len(x_t)])
    same = {"dropout": 0, "label_smoothing": 0, "balanced": False, "joint_forward": False}
    same |= {"lr": 0.01, "lr_decay": 0}

    def predictions(seed: int, epochs: int = 20) -> np.ndarray:
        if side == "skada":
            said, steps = baselines.skada_mcc(x_s, y_s, x_t, epochs, 128, 0.01, seed)
            assert steps == 22 * epochs
            return said
        arrays = dalab.Task.from_arrays(x_s, y_s, x_t)
        mcc = {"method": "mcc", "steps": 22 * epochs}
        options = {"dalab": mcc | same, "defaults": {"method": "mcc"}, "auto": {}}[side]
        run = dalab.train(arrays, seed=seed, progress=False, precision=PRECISION, **options)
        return run.logits("target").argmax(dim=1).numpy()

    predictions(0, epochs=1)  # both sides' first call pays for imports
    said, seconds = timed(lambda: np.stack([predictions(seed) for seed in range(3)]))
    return {"seconds": seconds / 3, "accuracy": float((said == y_t.numpy()).mean())}


def digits(side: str) -> Figures:
    """MCC on the default task: alone, or beside a busy process for every core."""
    task, options = dalab.load_task(), {"progress": False, "precision": PRECISION}
    dalab.train(task, "mcc", steps=1, **options)
    if side.endswith("one thread"):
        torch.set_num_threads(1)
    count = 0 if side == "idle" else os.process_cpu_count() or 1
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        run, seconds = timed(lambda: dalab.train(task, "mcc", **options))
    finally:
        for process in busy:
            process.kill()
    return {"seconds": seconds, "accuracy": run.metrics["accuracy"]}


def extraction(side: str) -> Figures:
    """Seconds for the features of dslr and webcam, and a linear probe's accuracy between them."""
    import baselines
    from sklearn.linear_model import LogisticRegression

    if side == "timm":
        x, seconds = timed(lambda: [baselines.timm_features(name) for name in ("dslr", "webcam")])
    else:
        x, seconds = timed(lambda: features_of(dalab.load_task(DOMAINS[1], DOMAINS[2])))
    y = np.split(dalab.load_task(DOMAINS[1], DOMAINS[2]).labels, [len(x[0])])
    probes = [
        LogisticRegression(max_iter=500).fit(x[a], y[a]).score(x[b], y[b])
        for a, b in ((0, 1), (1, 0))
    ]
    return {"seconds": seconds, "accuracy": float(np.mean(probes))}


def six_tasks() -> Figures:
    """Source-only and MCC on every task. `speed.py` times the whole process."""
    tasks = (dalab.load_task(*pair) for pair in permutations(DOMAINS, 2))
    runs = [
        dalab.compare(
            task,
            ["source_only", "mcc"],
            [0],
            progress=False,
            backbone="resnet50",
            precision=PRECISION,
        )
        for task in tasks
    ]
    return {"accuracy": float(np.mean([table["accuracy"][1] for table in runs]))}


def phone_photographs(side: str) -> Figures:
    """Seconds to bring one 12-megapixel JPEG, of about 3 MB, down to 256 pixels."""
    from sklearn.datasets import load_sample_images

    def full(file: Path) -> np.ndarray:
        return np.asarray(Image.open(file).resize((256, 256), Image.Resampling.BILINEAR))

    scene = Image.fromarray(load_sample_images().images[0]).resize((4032, 3024))
    grain = np.random.default_rng(0).normal(0, 4, (3024, 4032, 1))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "photograph.jpg")
        Image.fromarray((scene + grain).clip(0, 255).astype(np.uint8)).save(file, quality=90)
        _, seconds = timed(
            lambda: [full(file) if side == "full" else read_image(file, 256) for _ in range(10)]
        )
    return {"seconds": seconds / 10}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
