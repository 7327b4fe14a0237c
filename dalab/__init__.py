"""Learn, run and analyse Minimum Class Confusion (MCC) and the Universal Adaptation Network (UAN).

Names are imported on first use, so that `dalab --help` and `dalab.losses` wait for nothing else.
"""

import os
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

__version__ = "0.2.0"

# Large tensors on 2 MB pages: with 4 kB ones, a CPU spends a fifth of each fine-tuning step mapping
# memory. torch reads this when it makes its first tensor.
if Path("/sys/kernel/mm/transparent_hugepage").exists():
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

_HOMES = {
    "Batch": "methods",
    "DalabError": "errors",
    "Method": "methods",
    "Options": "config",
    "Run": "runs.run",
    "Task": "data.tasks",
    "audit": "runs.audit",
    "compare": "runs.compare",
    "load_run": "runs.run",
    "load_task": "data.tasks",
    "summarise": "runs.tables",
    "train": "runs.train",
}
_NESTED_MODULES = {"lesson": "course.lesson", "recorded": "course.recorded"}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"dalab.{_HOMES[name]}"), name)
    if name in _NESTED_MODULES:
        return import_module(f"dalab.{_NESTED_MODULES[name]}")
    if not name.startswith("_") and find_spec(f"dalab.{name}"):
        return import_module(f"dalab.{name}")
    raise AttributeError(f"module 'dalab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_NESTED_MODULES, "analysis", "losses", "methods", "metrics", "plot"]
