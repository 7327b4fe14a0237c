"""Tables about a finished run, for people to read. None of them needs target labels."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from dalab import losses
from dalab.auto.geometry import thinned, unit
from dalab.errors import listing
from dalab.runs.run import Run

SAMPLE = 2000


def summary(run: Run) -> pd.Series:
    """The run's diagnostics, each under a phrase that says what it is."""
    found: dict[str, Any] = run.diagnostics
    share = found["unknown_share"]
    lines = {
        "Domain gap (1: as far apart as two classes)": f"{found['domain_gap']:.2f}",
        "Estimated share of unknown images": "cannot tell" if share is None else f"{share:.0%}",
        "Share rejected": f"{found['rejected_share']:.0%}",
        "Classes that no image was given": listing(map(repr, found["absent_classes"])) or "none",
        "Classes in effective use": f"{found['effective_classes']:.1f} of {len(run.classes)}",
        "Score for choosing among runs (at most 1)": f"{found['selection_score']:.3f}",
        "Warnings": " ".join(found["warnings"]) or "none",
    }
    if checked := int(run.outputs["checked"].sum()):
        lines["Checked images"] = f"{checked:,}"
        lines["Adapted to the target"] = "yes" if found["adapted"] else "no"
    if found["source_accuracy"] is not None:
        lines["Accuracy on held-out source images"] = f"{found['source_accuracy']:.1%}"
    return pd.Series(lines, name=run.options.method)


def confused_pairs(run: Run, top: int = 5, examples: int = 8) -> pd.DataFrame:
    """The pairs of classes that share most probability, and the `rows` most torn between them."""
    kept = ~torch.tensor(run.target["rejected"].to_numpy())
    Y = losses.temperature_softmax(run.logits("target")[kept], 1.0)
    C = losses.class_correlation(Y).triu(diagonal=1)
    K, pairs = len(C), []
    for value, position in zip(*C.flatten().topk(min(top, K * (K - 1) // 2)), strict=True):
        j, k = divmod(int(position), K)
        torn = (Y[:, j] * Y[:, k]).topk(min(examples, len(Y))).indices
        rows = run.target.index[kept.numpy()][torn.numpy()].tolist()
        pairs.append((run.classes[j], run.classes[k], float(value), rows))
    table = pd.DataFrame(pairs, columns=["first", "second", "correlation", "rows"])
    return table[table["correlation"] > 0]


def changes(run: Run, baseline: Run) -> pd.DataFrame:
    """What adaptation changed: moves from the baseline's answer to the run's, commonest first."""
    moves = pd.DataFrame(
        {"before": baseline.target["prediction"], "after": run.target["prediction"]}
    )
    moved = moves[moves["before"] != moves["after"]]
    return moved.value_counts().rename("images").reset_index()


def check_first(run: Run, baseline: Run | None = None) -> pd.DataFrame:
    """The accepted, unchecked target images, most doubtful first. `doubt` runs from 0 to 1.

    Adaptation makes a model confident, even where it is wrong. So doubt is the mean rank of three
    signs: low confidence, low familiarity, and little support for the answer from the baseline.
    """
    signs = [run.target["confidence"], run.target["familiarity"]]
    if baseline is not None:
        answers = run.logits("target").argmax(dim=1, keepdim=True)
        support = baseline.logits("target").softmax(dim=1).gather(1, answers)[:, 0]
        signs.append(pd.Series(support.numpy(), index=run.target.index))
    doubt = sum(sign.rank(ascending=False, pct=True) for sign in signs) / len(signs)
    table = run.target[["path", "prediction", "confidence"]].assign(doubt=doubt)
    return table[~run.target["rejected"] & ~run.target["checked"]].sort_values(
        "doubt", ascending=False, kind="stable"
    )


def least_familiar(run: Run) -> pd.DataFrame:
    """The target's images, least like any source class first: look here for unknown classes."""
    return run.target[["path", "prediction", "familiarity"]].sort_values("familiarity")


def candidate_classes(run: Run, most: int = 15) -> pd.DataFrame:
    """The rejected images grouped by likeness: largest group and most typical image first."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    rejected = run.target["rejected"].to_numpy()
    table = run.target.loc[rejected, ["path"]].assign(candidate=1, distance=0.0)
    x = unit(run.features("target")[torch.tensor(rejected)])
    sample = thinned(x, SAMPLE).unique(dim=0).numpy()
    fits = [
        KMeans(k, random_state=0).fit(sample) for k in range(2, min(most, len(sample) // 4) + 1)
    ]
    if fits:
        best = max(fits, key=lambda fit: silhouette_score(sample, fit.labels_))
        distances = best.transform(x.numpy())
        cluster = distances.argmin(axis=1)
        by_size = (-np.bincount(cluster)).argsort(kind="stable").argsort()
        table = table.assign(candidate=by_size[cluster] + 1, distance=distances.min(axis=1))
    return table.sort_values(["candidate", "distance"])


def tsne(run: Run, most: int = 1000, perplexity: float = 30, seed: int = 0) -> pd.DataFrame:
    """Rows of `run.outputs`, at most this many and half from each side, with t-SNE `x` and `y`."""
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    sides = [
        side.sample(min(len(side), most // 2), random_state=0) for side in (run.source, run.target)
    ]
    rows = pd.concat(sides).sort_index()
    x = np.stack(rows["features"].tolist())
    x = PCA(min(50, *x.shape), random_state=0).fit_transform(x)
    perplexity = min(perplexity, (len(x) - 1) / 3)
    points = TSNE(
        perplexity=perplexity, init="random", max_iter=500, random_state=seed
    ).fit_transform(x)
    return rows.assign(x=points[:, 0], y=points[:, 1])
