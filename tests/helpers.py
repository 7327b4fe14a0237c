"""Small data and small tools that several test files share."""

import subprocess
import sys
import time
import zlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from dalab.runs import train

QUICK = {"steps": 12, "batch_size": 8}
SAMPLE_LESSON = Path(__file__).parent / "fixtures" / "99_sample.ipynb"


def blobs(source_classes, target_classes, n=30, width=48, noise=0.6, seed=0):
    """Arguments for Task.from_arrays: a Gaussian blob for each class, shifted in the target."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(max(*source_classes, *target_classes) + 1, width))
    arrays = []
    for classes, shift in ((source_classes, 0), (target_classes, 0.5 * rng.normal(size=width))):
        y = np.repeat(list(classes), n)
        arrays += [centres[y] + shift + noise * rng.normal(size=(len(y), width)), y]
    return arrays


def picture(name, rng, side=24):
    """A noisy picture whose blocks of colour depend on the class name alone."""
    blocks = np.random.default_rng(zlib.crc32(name.encode())).integers(30, 226, (4, 4, 3))
    pixels = np.kron(blocks, np.ones((side // 4, side // 4, 1))) + rng.integers(
        -30, 30, (side, side, 3)
    )
    return Image.fromarray(pixels.astype(np.uint8))


def write_domain(folder, classes, n=4, side=24, seed=0):
    rng = np.random.default_rng(seed)
    for name in classes:
        (folder / name).mkdir(parents=True)
        for number in range(n):
            picture(name, rng, side).save(folder / name / f"{number}.png")
    return folder


def tiny_backbone(seed=0):
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        pool = torch.nn.AdaptiveAvgPool2d(2)
        return torch.nn.Sequential(
            torch.nn.Conv2d(3, 10, 3, stride=2), torch.nn.ReLU(), pool, torch.nn.Flatten()
        )


def same_weights(first, second):
    ours, theirs = first.predictor.state_dict(), second.predictor.state_dict()
    return ours.keys() == theirs.keys() and all(torch.equal(ours[k], theirs[k]) for k in ours)


def command(*words):
    return [sys.executable, "-m", "dalab", *map(str, words)]


def kill_when(ready, words):
    """Start a process, and kill it outright as soon as `ready()` holds."""
    with subprocess.Popen(words) as process:
        try:
            deadline = time.monotonic() + 120
            while not ready():
                assert process.poll() is None, "the process ended before it could be killed"
                assert time.monotonic() < deadline
                time.sleep(0.01)
        finally:
            process.kill()


def assemble(planned):
    return train.assemble(planned, train.read(planned))
