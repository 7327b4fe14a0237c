"""A finished run: its results, each example's outputs, and its model. It saves and loads whole."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from dalab import metrics
from dalab.auto.diagnostics import novelty_test
from dalab.config import Options, Settings
from dalab.data.domains import NAMED, Domain, load_domain, load_examples
from dalab.data.images import digests, read_images
from dalab.data.names import unknown_word
from dalab.data.storage import atomic, read_json, write_csv, write_json
from dalab.data.tasks import Task
from dalab.engine import backbones, identity
from dalab.engine.checkpoints import save_tensors
from dalab.engine.features import load_inputs
from dalab.engine.runtime import Runtime
from dalab.errors import DalabError, DalabWarning
from dalab.runs import folders, format_1
from dalab.runs.predictor import Predictor, Readout

FORMAT = 2
MATRICES = ("features", "logits")
MANY_NOVEL = 0.05  # one in a hundred is marked by chance


def tabulate(
    examples: Domain, contents: list[str], readout: Readout, classes: list[str], checked: list[Any]
) -> pd.DataFrame:
    """A row for each example, from what the networks said of it. A checked one keeps its label."""
    unknown, given = unknown_word(classes), pd.Series(checked, dtype=object)
    best_class = np.array(classes, dtype=object)[readout["logits"].argmax(dim=1).numpy()]
    prediction = np.where(readout["rejected"].numpy(), unknown, best_class)
    prediction = np.where(given.notna(), given, prediction)
    columns = {
        "path": examples.paths,
        "domain": examples.domains,
        "prediction": prediction,
        "best_class": np.where(prediction == unknown, best_class, prediction),
        "label": pd.Series(examples.labels, dtype=object),
    }
    columns |= {name: values.numpy() for name, values in readout.items() if name not in MATRICES}
    columns["rejected"] = prediction == unknown
    columns["confidence"] = np.where(given.notna(), 1, readout["confidence"].numpy())
    columns |= {"digest": contents, "checked": given.notna()}
    return pd.DataFrame(columns | {name: list(readout[name].numpy()) for name in MATRICES})


def _as_integer(name: str | None) -> int | str | None:
    return int(name) if name and name.lstrip("-").isdecimal() else name


@dataclass(repr=False, eq=False)
class Run:
    """What `dalab.train` and `dalab.load_run` return."""

    config: dict[str, Any]
    """Format version, resolved options, class names, library versions and device."""
    outputs: pd.DataFrame
    """A row for each source example, then each target example, in the task's order."""
    history: pd.DataFrame
    """A row for each step, and a column for each term of the loss."""
    diagnostics: dict[str, Any]
    """What can be said of the run without target labels."""
    predictor: Predictor
    task: Task | None = None
    own_backbone: nn.Module | None = None

    @property
    def options(self) -> Options:
        return self.predictor.options.as_options()

    @property
    def classes(self) -> list[str]:
        return self.config["classes"]

    @property
    def source(self) -> pd.DataFrame:
        """The source's rows of `outputs`."""
        return self.outputs[self.outputs["side"] == "source"]

    @property
    def target(self) -> pd.DataFrame:
        """The target's rows of `outputs`."""
        return self.outputs[self.outputs["side"] == "target"]

    @property
    def predictions(self) -> pd.DataFrame:
        """A row for each target example, as in `predictions.csv`."""
        return self._as_predictions(self.target.assign(novel=False))

    def _as_predictions(self, table: pd.DataFrame) -> pd.DataFrame:
        label = ["label"] if table["label"].notna().any() else []
        table = table[["path", "domain", "prediction", "confidence", "rejected", *label, "novel"]]
        if self.config["integer_labels"]:  # as the source's were given
            for name in ("prediction", *label):
                table = table.assign(**{name: table[name].astype(object).map(_as_integer)})
        return table.reset_index(drop=True)

    def _rows(self, side: str | None) -> pd.DataFrame:
        return {"source": self.source, "target": self.target}[side] if side else self.outputs

    def features(self, side: str | None = None) -> Tensor:
        """F(x) for the "source", the "target", or both."""
        return torch.from_numpy(np.stack(self._rows(side)["features"].tolist()))

    def logits(self, side: str | None = None) -> Tensor:
        """G(F(x)) for the "source", the "target", or both."""
        return torch.from_numpy(np.stack(self._rows(side)["logits"].tolist()))

    def labels(self, side: str | None = None) -> Tensor:
        """True class numbers, for analysis. −1 for a target-private or unlabelled example."""
        return torch.tensor(self._numbers(self._rows(side)["label"]))

    def _numbers(self, names: pd.Series) -> np.ndarray:
        return metrics.class_numbers(names.astype(object).fillna(""), self.classes)

    def evaluate(self, rejected: Any = None) -> dict[str, Any]:
        """The metrics if these were the rejected examples, such as `run.target.weight < w0`.

        Checked examples are left out, since their labels trained the model.
        """
        target = self.target if rejected is None else self.target.assign(rejected=rejected)

        def score(rows: pd.DataFrame) -> dict[str, Any]:
            rows = rows[rows["label"].notna() & ~rows["checked"]]
            said = np.where(rows["rejected"], metrics.UNKNOWN, self._numbers(rows["best_class"]))
            return metrics.evaluate(self._numbers(rows["label"]), said)

        each = {name: score(rows) for name, rows in target.groupby("domain", sort=False)}
        return score(target) | ({"targets": each} if len(each) > 1 else {})

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """As in `metrics.json`. With several targets, "targets" holds the metrics of each."""
        return self.evaluate()

    def images(self, rows: Any, side: int | None = None) -> np.ndarray:
        """The pictures at these rows of `outputs`: from the task, or else from their paths."""
        if self.task is not None:
            return self.task.images(rows, side)
        chosen = self.outputs.loc[rows]
        embedded: dict[str, Any] = {}
        for name in set(chosen["domain"]).intersection(NAMED):
            domain = load_domain(name)
            embedded |= dict(zip(domain.paths, domain.items, strict=True))
        return read_images([embedded.get(path, Path(path)) for path in chosen["path"]], side or 128)

    def analyse(self, images: Any, progress: bool = True) -> pd.DataFrame:
        """Like `predict`, with every column that `outputs` has."""
        is_read = isinstance(images, Domain)
        examples = images if is_read else load_examples(images, self.config["columns"])
        if examples.shapes != {self.config["input"]}:
            given = " and ".join(examples.shapes)
            raise DalabError(f"This run reads {self.config['input']}, but was given {given}.")
        runtime = Runtime.like(self.options.device, self.options.precision)
        items, contents = examples.items, digests(examples.items)
        inputs = load_inputs(items, contents, self.options, self.own_backbone, runtime, progress)
        kept = self.outputs[self.outputs["checked"]]
        checked = dict(zip(kept["digest"], kept["prediction"], strict=True))
        readout = self.predictor.read(inputs, runtime)
        return tabulate(examples, contents, readout, self.classes, list(map(checked.get, contents)))

    @cached_property
    def _is_novel(self) -> Callable[[Tensor], Tensor]:
        return novelty_test(self.features("source"), self.features("target"))

    def predict(self, images: Any, progress: bool = True) -> pd.DataFrame:
        """Label new target examples: files, folders, list files, an array or a DataFrame.

        `novel` marks those that are unlike anything in either domain, whatever their confidence.
        """
        table = self.analyse(images, progress)
        table["novel"] = self._is_novel(torch.from_numpy(np.stack(table["features"].tolist())))
        if table["novel"].mean() > MANY_NOVEL:
            message = (
                f"{table['novel'].sum():,} of these {len(table):,} examples are unlike anything in "
                "the source or the target. They are marked novel: do not trust their predictions."
            )
            warnings.warn(message, DalabWarning, stacklevel=2)
        if isinstance(self.predictor, format_1.Format1):
            self.predictor.warn_of_dropped(self.classes)
        return self._as_predictions(table)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the run folder. One that holds anything else is refused."""
        path = Path(folder).expanduser()
        with folders.reserved(path, self.config["id"]) as complete:
            if not complete:
                self.write(path)
            elif not torch.equal(load_file(path / "outputs.safetensors")["logits"], self.logits()):
                raise folders.different_run(path)
        return path

    def write(self, folder: Path) -> None:
        """Write into a folder that is already reserved."""
        save_tensors(self.predictor.state_dict(), folder / "model.safetensors")
        matrices = {"features": self.features(), "logits": self.logits()}
        save_tensors(matrices, folder / "outputs.safetensors")
        with atomic(folder / "outputs.parquet") as temporary:
            self.outputs.drop(columns=list(MATRICES)).to_parquet(temporary)
        write_csv(self.predictions, folder / "predictions.csv")
        write_csv(self.history, folder / "history.csv")
        write_json(self.metrics, folder / "metrics.json")
        write_json(self.diagnostics, folder / "diagnostics.json")
        write_json(self.config, folder / folders.CONFIG)

    def __repr__(self) -> str:
        scores = [
            f"{n} {self.metrics[n]:.3f}" for n in metrics.NAMES if self.metrics[n] is not None
        ]
        task = f"{self.config['source']} to {self.config['target']}"
        return f"Run({self.options.method}, {task}: {', '.join(scores) or 'no target labels'})"


def load_run(folder: str | os.PathLike[str], backbone: nn.Module | None = None) -> Run:
    """Open a run folder. Pass `backbone` again if the run used a module of your own."""
    path = Path(folder).expanduser()
    if (path / folders.UNFINISHED).exists() and not (path / folders.CONFIG).exists():
        raise DalabError(f"The run in {path} is unfinished. Repeat its command to resume it.")
    try:
        return _read(path, backbone)
    except DalabError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise DalabError(f"{path} is not a complete run folder: {error}") from None


def _read(path: Path, own: nn.Module | None) -> Run:
    config = read_json(path / folders.CONFIG)
    if config["format"] > FORMAT:
        raise DalabError(f"{path} was saved by a later dalab (format {config['format']}): upgrade.")
    if config["options"]["backbone"] != backbones.OWN:
        own = None
    elif own is None:
        raise DalabError(f"{path} used your own module: pass it again, as backbone=module.")
    elif not config["options"]["finetune"] and identity.weights(own) != config["backbone_identity"]:
        raise DalabError(f"This module's layers or weights are not those that {path} was run with.")

    tensors = {name: t.clone() for name, t in load_file(path / "model.safetensors").items()}
    outputs = pd.read_parquet(path / "outputs.parquet")
    predictor: Predictor
    with torch.random.fork_rng([]):
        if config["format"] == 1:
            predictor = format_1.Format1(config, tensors, own)
            config, outputs = format_1.upgraded(config, outputs)
        else:
            options = Settings(**config["options"], **config["constants"])
            predictor = Predictor.blank(options, config["width"], len(config["classes"]), own)
            predictor.load(tensors)
    outputs["label"] = outputs["label"].astype(object).where(outputs["label"].notna(), None)
    for name, matrix in sorted(load_file(path / "outputs.safetensors").items()):
        outputs[name] = list(matrix.clone().numpy())
    history = pd.read_csv(path / "history.csv", dtype="float32").astype({"step": int})
    return Run(config, outputs, history, read_json(path / "diagnostics.json"), predictor, None, own)
