"""A finished run: its results, each example's outputs, and its model. It saves and loads whole."""

import os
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

from dalab import backbones, folders, metrics
from dalab.checkpoints import save_tensors
from dalab.config import Options
from dalab.data.domains import Domain, from_array, load_domain
from dalab.data.images import digests, read_images
from dalab.data.tasks import Task
from dalab.errors import DalabError
from dalab.inputs import load_inputs
from dalab.predictor import Predictor, build_model
from dalab.preparation import Preparation
from dalab.runtime import Runtime
from dalab.storage import atomic, read_json, write_csv, write_json

FORMAT = 1
MATRICES = ("features", "logits")


def tabulate(examples: Domain, readout: dict[str, Tensor], classes: list[str]) -> pd.DataFrame:
    """A row for each example, from what the networks said of it."""
    # A source class that is itself called "unknown" keeps its name, and rejection gives way.
    unknown = "unknown (rejected)" if "unknown" in map(str.casefold, classes) else "unknown"
    best_class = np.array(classes, dtype=object)[readout["logits"].argmax(dim=1).numpy()]
    columns = {
        "path": examples.paths,
        "domain": examples.domains,
        "prediction": np.where(readout["rejected"].numpy(), unknown, best_class),
        "best_class": best_class,
        "label": pd.Series(examples.labels, dtype=object),
    }
    for name, values in readout.items():
        columns[name] = list(values.numpy()) if name in MATRICES else values.numpy()
    return pd.DataFrame(columns)


def _as_predictions(table: pd.DataFrame) -> pd.DataFrame:
    label = ["label"] if table["label"].notna().any() else []
    columns = ["path", "domain", "prediction", "confidence", "rejected", *label]
    return table[columns].reset_index(drop=True)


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
        return self.predictor.options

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
        return _as_predictions(self.target)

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
        return pd.Index(self.classes, dtype=object).get_indexer(names.astype(object))

    def evaluate(self, rejected: Any = None) -> dict[str, Any]:
        """The metrics if these were the rejected examples, such as `run.target.weight < w0`."""
        target = self.target if rejected is None else self.target.assign(rejected=rejected)

        def score(rows: pd.DataFrame) -> dict[str, Any]:
            rows = rows[rows["label"].notna()]
            said = np.where(rows["rejected"], metrics.UNKNOWN, self._numbers(rows["best_class"]))
            return metrics.evaluate(self._numbers(rows["label"]), said)

        each = {name: score(rows) for name, rows in target.groupby("domain", sort=False)}
        return score(target) | ({"targets": each} if len(each) > 1 else {})

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """As in `metrics.json`. With several targets, "targets" holds the metrics of each."""
        return self.evaluate()

    def images(self, rows: Any, side: int = 128) -> np.ndarray:
        """The pictures at these rows of `outputs`: from the task, or else from their paths."""
        if self.task is not None:
            return self.task.images(rows)
        return read_images([Path(path) for path in self.outputs.loc[rows, "path"]], side)

    def analyse(self, images: Any, progress: bool = True) -> pd.DataFrame:
        """Like `predict`, with every column that `outputs` has."""
        is_array = isinstance(images, np.ndarray | Tensor)
        examples = from_array("input", images) if is_array else load_domain(images)
        if examples.shapes != {self.config["input"]}:
            given = " and ".join(examples.shapes)
            raise DalabError(f"This run reads {self.config['input']}, but was given {given}.")
        runtime = Runtime.like(self.options.device, self.options.precision)
        items = examples.items
        inputs = load_inputs(
            items, digests(items), self.options, self.own_backbone, runtime, progress
        )
        if self.predictor.preparation:
            inputs = self.predictor.preparation(inputs, "target")
        readout = self.predictor.read(self.predictor.embed(inputs, runtime), "target")
        return tabulate(examples, readout, self.classes)

    def predict(self, images: Any, progress: bool = True) -> pd.DataFrame:
        """Label new target examples: files, folders, list files, or an array."""
        return _as_predictions(self.analyse(images, progress))

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the run folder. One that holds anything else is refused."""
        path = Path(folder).expanduser()
        with folders.reserved(path, self.config["id"]) as complete:
            if not complete:
                self.write(path)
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
    options = Options(**config["options"])
    if options.backbone != backbones.OWN:
        own = None
    elif own is None:
        raise DalabError(f"{path} used your own module: pass it again, as backbone=module.")
    elif not options.finetune and backbones.identity("", own) != config["backbone_identity"]:
        raise DalabError(f"This module's layers or weights are not those that {path} was run with.")

    with torch.random.fork_rng([]):
        model = build_model(options, config["width"], len(config["classes"]), own, pretrained=False)
        preparation = None if options.finetune and options.image_size else Preparation(options)
        predictor = Predictor(model, preparation, options)
    predictor.load(load_file(path / "model.safetensors"))
    outputs = pd.read_parquet(path / "outputs.parquet")
    outputs["label"] = outputs["label"].astype(object).where(outputs["label"].notna(), None)
    for name, matrix in sorted(load_file(path / "outputs.safetensors").items()):
        outputs[name] = list(matrix.clone().numpy())
    history = pd.read_csv(path / "history.csv", dtype="float32").astype({"step": int})
    return Run(config, outputs, history, read_json(path / "diagnostics.json"), predictor, None, own)
