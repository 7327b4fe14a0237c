"""Does a method help, and how much harm can it do, under the mixes of classes that people bring?

    python benchmarks/mixes.py photos/studio photos/field
    python benchmarks/mixes.py --record $DALAB_DATA

Give it any pairs of labelled domains: a source, then its target. Each pair is cut nine ways, and
the method gets the target without its labels. The yardstick is logistic regression on the same
frozen features, which never sees the target.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from record import RECORDED, record
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

import dalab
from dalab import metrics, recorded
from dalab.engine.features import load_inputs
from dalab.runs.plan import plan

MOST = 1000  # images on either side
# The recorded pairs, as folders under one root: a dataset, then pairs of its domains.
PAIRS = {
    "office31": ["amazon webcam", "dslr amazon", "webcam dslr"],
    "pacs-sample": [
        *("photo art_painting", "photo sketch", "art_painting cartoon"),
        *("art_painting photo", "cartoon photo"),
    ],
    "aerial": ["ucmerced rsscn7", "rsscn7 ucmerced"],
    "waste": ["trashnet web", "web trashnet"],
}
# What is recorded: a backbone, a method, how many labels it is given, and the seeds.
RECORDED_RUNS = [
    ("dinov2-small", "source_only", 0, [3]),
    ("dinov2-small", "mcc", 0, [3]),
    ("dinov2-small", "uan", 0, [3]),
    ("dinov2-small", "auto", 0, [3, 4]),
    ("dinov2-small", "auto", 40, [3]),
    ("resnet50", "auto", 0, [3, 4]),
]

type Mix = tuple[str, np.ndarray, np.ndarray]  # a name, the source's rows and the target's


def mixes(y_s: np.ndarray, y_t: np.ndarray, rng: np.random.Generator) -> Iterator[Mix]:
    """Six targets whose classes are all known, then three that hold unknown ones."""
    order = rng.permutation(np.intersect1d(y_s[y_s >= 0], y_t))
    K, place = len(order), np.arange(len(order))

    def draw(y: np.ndarray, shares: np.ndarray, most: int = MOST) -> np.ndarray:
        """This share of each class, in the dealt order."""
        members = [rng.permutation(np.flatnonzero(y == k)) for k in order]
        kept = [
            rows[: int(np.ceil(s * len(rows)))] for rows, s in zip(members, shares, strict=True)
        ]
        return np.sort(rng.permutation(np.concatenate(kept))[:most])

    every, known = np.ones(K), place < max(2, round(0.6 * K))
    shared, seen = place < max(2, round(0.4 * K)), place < max(2, round(0.7 * K))
    shares = {  # of each class: in the source, and in the target
        "closed": (every, every),
        "long tail": (every, 20.0 ** -(place / (K - 1))),
        "half absent": (every, place < max(2, K // 2)),
        "one dominant": (every, np.select([place == 0, place < 7], [1, 1 / 12])),
        "two, lopsided": (place < 2, np.select([place == 0, place == 1], [1, 0.1])),
        "fifty images": (every, every),
        "open": (known, every),
        "universal": (seen, shared | ~seen),
        "few unknown": (known, np.where(known, 1, known.sum() / max(1, (~known).sum()) / 9)),
    }
    for name, (in_source, in_target) in shares.items():
        yield name, draw(y_s, in_source), draw(y_t, in_target, 50 if "fifty" in name else MOST)


def probe(x_s: np.ndarray, y_s: np.ndarray, x_t: np.ndarray) -> np.ndarray:
    centre = normalize(x_s).mean(axis=0)
    x_s, x_t = (normalize(normalize(x) - centre) for x in (x_s, x_t))
    model = LogisticRegression(C=10, class_weight="balanced", max_iter=300)
    return model.fit(x_s, y_s).predict(x_t)


def measure(
    source: str, target: str, backbone: str, method: str, n_checked: int, seed: int
) -> Iterator[dict[str, Any]]:
    """A row for each mix. Checked images are scored on neither side."""
    whole = dalab.load_task(source, target)
    planned = plan(whole, backbone=backbone, finetune=False)
    x = load_inputs(whole.examples.items, whole.digests, planned.options, None, planned.runtime)
    x_s, x_t = np.split(np.asarray(x), [len(whole.source)])
    y_s, y_t = np.split(whole.labels, [len(whole.source)])
    rng = np.random.default_rng(seed)
    for mix, s, t in mixes(y_s, y_t, rng):
        truth = np.where(np.isin(y_t[t], y_s[s]), y_t[t], metrics.UNKNOWN)
        rows = np.random.default_rng(seed).permutation(len(t))[: min(n_checked, len(t) // 4)]
        checked = {row: truth[row] if truth[row] >= 0 else "unknown" for row in rows.tolist()}
        task = dalab.Task.from_arrays(x_s[s], y_s[s], x_t[t], checked=checked)
        run = dalab.train(task, method, seed=seed, progress=False)
        scored = ~run.target["checked"].to_numpy()
        answers, truth = run.target[scored], truth[scored]
        said = answers["best_class"].astype(int).mask(answers["rejected"], metrics.UNKNOWN)
        row = {
            "dataset": Path(source).parent.name,
            "pair": f"{Path(source).name} to {Path(target).name}",
            "mix": mix,
            "backbone": backbone,
            "variant": f"{method}, {n_checked} checked" if n_checked else method,
            "seed": seed,
            "rejected_share": answers["rejected"].mean(),
            "probe": (probe(x_s[s], y_s[s], x_t[t])[scored] == truth).mean(),
        } | metrics.evaluate(truth, said)
        if row["h_score"] is not None:
            for score in ("weight", "familiarity"):
                row[f"{score}_auroc"] = roc_auc_score(truth >= 0, answers[score])
        yield row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("domains", nargs="*", help="a source and its target, then more such pairs")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--backbone", default="dinov2-small")
    parser.add_argument("--checked", type=int, default=0, help="at most a quarter of a target")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="they deal the classes")
    parser.add_argument("--record", type=Path, metavar="ROOT", help="redo the recorded table")
    given = parser.parse_args()
    domains, runs = given.domains, [(given.backbone, given.method, given.checked, given.seeds)]
    if given.record:
        names = [(data, name) for data, pairs in PAIRS.items() for name in " ".join(pairs).split()]
        domains, runs = [str(given.record.joinpath(*name)) for name in names], RECORDED_RUNS
    if not domains or len(domains) % 2:
        parser.error("give the domains in pairs: a source, then its target")
    warnings.simplefilter("ignore", dalab.errors.DalabWarning)
    table = pd.DataFrame(
        row
        for *run, seeds in runs
        for source, target in zip(domains[::2], domains[1::2], strict=True)
        for seed in seeds
        for row in measure(source, target, *run, seed)
    )
    if given.record:
        record(table, RECORDED / "mixes.csv")
    print(recorded.mixes(cases=table).to_string())
