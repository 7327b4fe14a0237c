"""Time dalab beside the alternatives: in fresh processes, interleaved, over repeats.

    python benchmarks/speed.py [COMPARISON ...] [--repeats N] [--avx2]

Run it on an idle machine. It needs Office-31, and writes dalab/course/recorded/speed.csv.
With --avx2, a recent x86 processor is held to what an older one can do: AVX2, in float32.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import torch
from record import RECORDED, record

type Words = list[str]


def workload(*words: str) -> Words:
    return [str(Path(__file__).with_name("workloads.py")), *words]


TRAIN = ["-m", "dalab", "train", "--source", "a", "--target", "b", "--out", "c"]
# The sides of a comparison run in this order, and share one cache that starts empty.
COMPARISONS: dict[str, dict[str, Words]] = {
    "finetune-mcc": {side: workload("finetune", side, "mcc") for side in ("reference", "dalab")},
    "finetune-uan": {side: workload("finetune", side, "uan") for side in ("reference", "dalab")},
    "cached-mcc": {
        side: workload("cached_mcc", side) for side in ("skada", "dalab", "defaults", "auto")
    },
    "busy-cores": {side: workload("digits", side) for side in ("idle", "busy", "busy, one thread")},
    "extraction": {side: workload("extraction", side) for side in ("timm", "dalab")},
    "six-tasks": {side: workload("six_tasks") for side in ("cold", "warm")},
    "phone-photographs": {side: workload("phone_photographs", side) for side in ("full", "dalab")},
    "start-up": {
        "dalab --help": ["-m", "dalab", "--help"],
        "refusing an option": [*TRAIN, "--method", "mmc"],
        "import torch": ["-c", "import torch"],
        "default task": ["-c", "import dalab; dalab.load_task()"],
    },
}
# Both sides get huge pages, which importing dalab would ask for anyway.
EVERYONE = {"THP_MEM_ALLOC_ENABLE": "1"}
AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "BENCHMARK_PRECISION": "float32",
}
COLD = ("extraction", "six-tasks")


def measure(words: Words, environment: dict[str, str]) -> dict[str, float]:
    """The whole process's time, and whatever the workload measured of itself."""
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *words], env=environment, capture_output=True, text=True)
    seconds = time.perf_counter() - began
    if done.returncode and "mmc" not in words:
        raise SystemExit(done.stderr)
    last_line = done.stdout.strip().rpartition("\n")[2]
    return {"seconds": seconds} | (json.loads(last_line) if last_line.startswith("{") else {})


def compare(name: str, repeats: int, processor: str) -> pd.DataFrame:
    rows, environment = [], os.environ | EVERYONE | (AVX2 if processor == "AVX2" else {})
    for repeat in range(repeats):
        with tempfile.TemporaryDirectory() as cache:
            cold = {"DALAB_CACHE": cache} if name in COLD else {}
            for side, words in COMPARISONS[name].items():
                which = {"processor": processor, "comparison": name, "side": side, "repeat": repeat}
                rows.append(which | measure(words, environment | cold))
                print(rows[-1], flush=True)
    return pd.DataFrame(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "comparisons", nargs="*", default=list(COMPARISONS), help=", ".join(COMPARISONS)
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--avx2", action="store_true")
    arguments = parser.parse_args()
    file = RECORDED / ("speed_gpu.csv" if torch.cuda.is_available() else "speed.csv")
    processor = "AVX2" if arguments.avx2 else "native"
    for comparison in arguments.comparisons:
        others = "comparison != @comparison or processor != @processor"
        earlier = pd.read_csv(file).query(others) if file.exists() else None
        record(compare(comparison, arguments.repeats, processor), file, earlier)
    groups = pd.read_csv(file).groupby(["processor", "comparison", "side"], sort=False)
    print(groups.median(numeric_only=True).drop(columns="repeat").round(3).to_string(na_rep=""))
