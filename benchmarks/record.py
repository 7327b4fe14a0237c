"""What every recorded figure carries with it: the commit, the hardware and the date."""

import os
import platform
import re
import subprocess
from datetime import date
from pathlib import Path

import pandas as pd
import torch

from dalab.data.storage import write_csv

ROOT = Path(__file__).parent.parent
RECORDED = ROOT / "dalab" / "course" / "recorded"


def hardware() -> str:
    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return f"{names[0] if names else platform.processor()}, {os.process_cpu_count()} cores"


def provenance() -> dict[str, str]:
    def git(*words: str) -> str:
        return subprocess.check_output(["git", *words], cwd=ROOT, text=True).strip()

    edited = git("status", "--porcelain", "--", ":(glob)dalab/**/*.py", "benchmarks")
    return {
        "commit": git("rev-parse", "--short", "HEAD") + ("+edits" if edited else ""),
        "hardware": hardware(),
        "torch": torch.__version__,
        "date": date.today().isoformat(),
    }


STARTED_FROM = provenance()


def record(table: pd.DataFrame, file: Path, after: pd.DataFrame | None = None) -> None:
    """Write a table, `after` any rows that are kept from an earlier command."""
    write_csv(pd.concat([after, table.round(4).assign(**STARTED_FROM)]), file)
    print(f"Wrote {file.name}")
