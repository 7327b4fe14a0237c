"""How accurate a run is, from a few labels: a sample to label, and scores with intervals."""

import math
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from dalab import metrics
from dalab.data.checked import labels_for
from dalab.data.domains import Spelling
from dalab.data.names import near_misses, respell, unknown_word
from dalab.data.storage import write_csv
from dalab.errors import DalabError, DalabWarning, listing
from dalab.runs.run import Run, load_run

Z = 1.959964  # the standard deviations that hold 95% of a normal distribution
type Estimate = tuple[
    float, float, float, int
]  # a value, its interval, and how many examples it is of


def random_sample(run: Run, size: int = 50, seed: int = 0) -> pd.DataFrame:
    """Rows of `run.target` drawn at random, rejected ones included and checked ones not."""
    unchecked = run.target[~run.target["checked"]]
    return unchecked.sample(min(size, len(unchecked)), random_state=seed)


def write_list(rows: pd.DataFrame, file: Path) -> None:
    """A list for a person to fill in. One that exists may hold their work, and is refused."""
    if file.exists():
        raise DalabError(f"{file} exists already, and may hold labels. Choose another folder.")
    file.parent.mkdir(parents=True, exist_ok=True)
    beside = file.parent.resolve()
    paths = [
        os.path.relpath(Path(p).resolve(), beside) if Path(p).exists() else p for p in rows["path"]
    ]
    listed = pd.DataFrame({"number": range(1, len(rows) + 1), "path": paths, "label": ""})
    write_csv(listed.join(rows.drop(columns="path").reset_index(drop=True)), file)


def wilson(share: float, n: float) -> tuple[float, float]:
    """Wilson's 95% interval for a share of n. Unlike share ± error, it holds near 0 and 1."""
    middle = (share + Z**2 / (2 * n)) / (1 + Z**2 / n)
    reach = Z * math.sqrt(share * (1 - share) / n + Z**2 / (4 * n**2)) / (1 + Z**2 / n)
    return float(np.clip(middle - reach, 0, share)), float(np.clip(middle + reach, share, 1))


def _mean_recall(right: np.ndarray, groups: np.ndarray) -> Estimate:
    """Small groups make a mean over groups as uncertain as a share of fewer examples."""
    each = pd.Series(right).groupby(groups).agg(["mean", "size"])
    value, effective = each["mean"].mean(), len(each) ** 2 / (1 / each["size"]).sum()
    return value, *wilson(value, effective), len(right)


def paired_gain(right: np.ndarray, baseline_right: np.ndarray) -> Estimate:
    """The difference in accuracy. Only the examples on which the two differ carry evidence.

    The interval is Bonett and Price's, which adds one example to each kind of disagreement.
    """
    n, won, lost = len(right), (right & ~baseline_right).sum(), (~right & baseline_right).sum()
    p_won, p_lost = (won + 1) / (n + 2), (lost + 1) / (n + 2)
    reach = Z * math.sqrt((p_won + p_lost - (p_won - p_lost) ** 2) / (n + 2))
    return (won - lost) / n, max(-1, p_won - p_lost - reach), min(1, p_won - p_lost + reach), n


def _answers(run: Run, labels: Spelling) -> pd.DataFrame:
    """The listed examples by digest: the label, the run's answer, and whether it was trained on."""
    known = run.outputs
    given, others = labels_for(labels, list(known["path"]), list(known["digest"]), run.classes)
    rows = known.assign(label=given).dropna(subset="label")
    rows["trained"] = rows["checked"] | rows["digest"].isin(run.source["digest"])
    if others:
        rows = pd.concat([rows, run.analyse(others).assign(trained=False)])
    return rows.drop_duplicates("digest").set_index("digest")[["label", "prediction", "trained"]]


def audit(
    run: Run | str | os.PathLike[str],
    labels: Spelling,
    baseline: Run | str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """Score a run on a labelled list or folder: each metric, its 95% interval, and its count.

    The examples may be the target's or new ones, and should be a random sample. A label that is
    none of the run's classes counts as unknown. With a `baseline`, there is also `accuracy_gain`.
    Examples whose labels trained either run are left out. Nothing is trained.
    """
    runs = [r if isinstance(r, Run) else load_run(r) for r in (run, baseline) if r is not None]
    first, *rest = answers = [_answers(each, labels) for each in runs]
    if rest and set(first.index) != set(rest[0].index):
        raise DalabError("These two runs were saved in different formats: train the older again.")
    trained = pd.concat([each["trained"] for each in answers], axis=1).any(axis=1)
    if trained.any():
        message = (
            f"{trained.sum():,} checked or source image(s) trained the model, and are left out."
        )
        warnings.warn(message, DalabWarning, stacklevel=2)
    rows = first.index[~trained[first.index].to_numpy(bool)]
    if rows.empty:
        raise DalabError(f"{labels} holds no label to score. Fill in its label column.")

    classes = runs[0].classes
    words = [*classes, unknown_word(classes)]
    names = respell(list(first.loc[rows, "label"]), words)
    if pairs := near_misses(set(filter(None, names)).difference(words), words):
        alike = listing(f"{theirs!r} is not {ours!r}" for theirs, ours in pairs)
        warnings.warn(f"These labels count as unknown: {alike}", DalabWarning, stacklevel=2)
    truth = metrics.class_numbers(np.array(names, object), classes)
    right, *baseline_right = (
        metrics.class_numbers(each.loc[rows, "prediction"], classes) == truth for each in answers
    )

    known = truth != metrics.UNKNOWN
    found = {
        "accuracy": _mean_recall(right, 0 * truth),
        "mean_class_accuracy": _mean_recall(right, truth),
    }
    for name, among in (("known_accuracy", known), ("unknown_recall", ~known)):
        if among.any():
            found[name] = _mean_recall(right[among], truth[among])
    if (
        known.any() and not known.all()
    ):  # from both ends of both intervals, so it errs on the wide side
        value, low, high = map(
            metrics.h_score, found["known_accuracy"][:3], found["unknown_recall"][:3]
        )
        found["h_score"] = value, low, high, len(truth)
    if baseline_right:
        found["accuracy_gain"] = paired_gain(right, baseline_right[0])
    return pd.DataFrame.from_dict(found, orient="index", columns=["value", "low", "high", "n"])
