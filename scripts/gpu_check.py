"""Run the CUDA tests, the course and the benchmarks on this machine's GPU, and record it."""

import subprocess
import sys
import time
from datetime import date
from pathlib import Path

import torch

RECORD = Path(__file__).parent.parent / "docs" / "gpu-record.md"
CHECKS = {
    "CUDA tests": ["-m", "pytest", "-m", "cuda"],
    "The course through papermill": ["-m", "dalab", "run"],
    "Speed benchmark": ["benchmarks/speed.py"],
    "MCC's paper recipe, amazon to webcam": ["benchmarks/finetuning.py", "mcc", "runs/mcc"],
    "UAN's paper recipe, amazon to webcam": ["benchmarks/finetuning.py", "uan", "runs/uan"],
}

if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("No CUDA GPU was found, so nothing was checked and the record is unchanged.")
    rows, failures = [], 0
    for name, words in CHECKS.items():
        began = time.monotonic()
        failed = subprocess.run([sys.executable, *words]).returncode != 0
        failures += failed
        rows.append(
            f"| {name} | {'failed' if failed else 'passed'} | {time.monotonic() - began:.0f} |"
        )
    RECORD.write_text(
        f"# GPU record\n\n`make gpu-check` on {torch.cuda.get_device_name()}, with torch "
        f"{torch.__version__}, on {date.today()}. The benchmark's figures are in "
        "`speed_gpu.csv` and `finetuning.csv`, in `dalab/course/recorded/`."
        "\n\n| Check | Outcome | Seconds |\n|---|---|---|\n" + "\n".join(rows) + "\n"
    )
    sys.exit(failures)
