"""The lessons' plumbing: checked parameters, shared runs, self-checks and sliders."""

import shutil
import warnings
from collections.abc import Iterable
from functools import partial
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from IPython import get_ipython
from IPython.display import display
from matplotlib_inline.backend_inline import set_matplotlib_formats
from torch import Tensor

from dalab.course import parameters
from dalab.course.exercises import WrongAnswer, expect, self_check  # noqa: F401 (lessons call them)
from dalab.course.frames import animation, slider  # noqa: F401
from dalab.data.display import as_html_text
from dalab.data.domains import NAMED
from dalab.data.storage import cache_paths, writing_cache
from dalab.data.tasks import Task
from dalab.engine.cpu import keep_to_one_thread
from dalab.engine.features import load_inputs
from dalab.engine.runtime import Runtime
from dalab.errors import DalabError, DalabWarning
from dalab.methods import Method
from dalab.plot.style import STYLE
from dalab.runs import compare as comparing
from dalab.runs import tables
from dalab.runs import train as training
from dalab.runs.compare import baseline_options  # noqa: F401
from dalab.runs.folders import CONFIG
from dalab.runs.plan import plan
from dalab.runs.run import Run


def setup(namespace: dict[str, Any]) -> None:
    """Call with `globals()` after the parameters cell: checks the parameters and sets the style."""
    parameters.check_namespace(namespace)
    if get_ipython():
        keep_to_one_thread()  # the lessons' own loops are small, and a class may share the machine
        set_matplotlib_formats("retina")  # twice the pixels, shown at half size
    plt.rcParams.update(STYLE)
    pd.set_option("display.html.use_mathjax", False, "display.max_colwidth", 200)
    plain = warnings.showwarning

    def show(message: Any, category: type[Warning], *where: Any) -> None:
        if issubclass(category, DalabWarning):  # meant for the reader, who needs no file and line
            print(f"Note: {message}")
        else:
            plain(message, category, *where)

    warnings.showwarning = show  # type: ignore[assignment]
    warnings.simplefilter("always", DalabWarning)


def say(text: str) -> None:
    """Show a sentence built from results. It stays text, whatever the class names hold."""
    display({"text/html": f"<p>{as_html_text(text)}</p>", "text/plain": text}, raw=True)


def train(task: Task, method: Method | str = "auto", progress: bool = True, **options: Any) -> Run:
    """`dalab.train`, remembered on disk: lessons that need the same run train it only once.

    A method that you wrote is always trained afresh. Warnings stay in `run.diagnostics`.
    """
    with warnings.catch_warnings(action="ignore", category=DalabWarning):
        if not isinstance(method, str) or "observer" in options:
            return training.train(task, method, progress=progress, **options)
        run_id = plan(task, method, **options).config["id"]
        open_or_train = partial(training.train, task, method, progress=progress, **options)
        for folder in cache_paths("lessons"):
            if (folder / run_id / CONFIG).exists():
                try:
                    return open_or_train(out=folder / run_id)
                except DalabError:  # damaged
                    shutil.rmtree(folder / run_id, ignore_errors=True)
        with writing_cache("lessons") as folder:
            return open_or_train(out=folder / run_id)


compare = partial(comparing.compare, trainer=train)


def table(runs: dict[str, Iterable[Run]]) -> pd.DataFrame:
    """Rows for `dalab.summarise` and `plot.scores`, from a list of runs under each name."""
    return tables.table(tables.row(run, name) for name, each in runs.items() for run in each)


def backbone_features(run: Run) -> tuple[Tensor, Tensor]:
    """What the run's backbone makes of its source and its target, before any scaling."""
    task, runtime = run.task, Runtime.like(run.options.device, run.options.precision)
    if task is None:
        raise DalabError("A run opened from its folder no longer has the training examples.")
    x = load_inputs(task.examples.items, task.digests, run.options, run.own_backbone, runtime)
    features = x if isinstance(x, Tensor) else run.predictor.embed(x, runtime)
    return features[: len(task.source)], features[len(task.source) :]


def other_domains(*domains: str) -> list[str]:
    """The rest of the benchmark that these domains come from. Empty for folders of your own."""
    family = f"{str(domains[0]).partition('/')[0]}/"
    return [name for name in NAMED if name.startswith(family) and name not in domains]
