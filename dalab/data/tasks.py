"""A task: a labelled source and a target, with their classes matched by name."""

import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from dalab.data import splits
from dalab.data.display import task_as_html, task_as_text
from dalab.data.domains import Domain, Spelling, from_array, load_domain
from dalab.data.images import digests, longest_side, read_images
from dalab.data.names import class_key, in_order, near_misses
from dalab.errors import DalabError, DalabWarning, listing, unknown

Classes = str | int | Iterable[str | int] | None

MAX_CLASSES = 5_000


def _classes(domain: Domain) -> list[str]:
    return in_order(label for label in domain.labels if label is not None)


def _respelt(source: Domain, target: Domain) -> tuple[Domain, Domain]:
    """Give each class one spelling on both sides: the source's commonest."""
    spelling: dict[str, str] = {}
    chosen: dict[str | None, str | None] = {None: None}
    for domain in (source, target):
        for name, _ in Counter(filter(None, domain.labels)).most_common():
            chosen[name] = spelling.setdefault(class_key(name), name)
    return (
        replace(source, labels=[chosen[label] for label in source.labels]),
        replace(target, labels=[chosen[label] for label in target.labels]),
    )


def _keep(domain: Domain, classes: Classes) -> Domain:
    if classes is None:
        return domain
    present = {class_key(name): name for name in _classes(domain)}
    if not present:
        raise DalabError(f"{domain.name} has no labels, so classes cannot be chosen from it.")
    names = str(classes).split(",") if isinstance(classes, str | int) else map(str, classes)
    kept = set()
    for name in names:
        if class_key(name) not in present:
            raise unknown(f"class of {domain.name}:", name, present.values())
        kept.add(present[class_key(name)])
    return domain.take(row for row, label in enumerate(domain.labels) if label in kept)


class Task:
    """A source and a target. Make one with `load_task` or `Task.from_arrays`.

    `classes` are the source's, in the order of the classifier's outputs. Whatever depends on the
    target's labels is empty, or None, when it has none.
    """

    def __init__(self, source: Domain, target: Domain) -> None:
        self.source, self.target = _respelt(source, target)
        self.classes = self.source_classes = _classes(self.source)
        self.target_classes = _classes(self.target)
        Cs, Ct = set(self.classes), set(self.target_classes)
        self.shared_classes = in_order(Cs & Ct)
        self.source_private_classes = in_order(Cs - Ct) if Ct else []
        self.target_private_classes = in_order(Ct - Cs)
        self.setting = splits.setting_of(Cs, Ct) if Ct else None
        self.commonness = splits.commonness(Cs, Ct) if Ct else None
        self.examples = Domain.pool([self.source, self.target])  # the row order of `run.outputs`
        self._check()
        self.digests  # noqa: B018 (names unreadable files now, before any other work)

    def _check(self) -> None:
        source, target = self.source, self.target
        if loose := [p for p, y in zip(source.paths, source.labels, strict=True) if y is None]:
            raise DalabError(
                f"Every source image needs a label, from its class folder or its line in a list. "
                f"{len(loose):,} in {source.name} have none: {listing(loose, most=5)}"
            )
        if not 2 <= len(self.classes) <= MAX_CLASSES:
            raise DalabError(
                f"The source needs from 2 to {MAX_CLASSES:,} classes, but {source.name} has "
                f"{len(self.classes):,}: {listing(self.classes, most=5)}"
            )
        if not target:
            raise DalabError("The target has no examples.")
        if len(self.examples.shapes) > 1:
            shapes = " and ".join(sorted(self.examples.shapes))
            raise DalabError(f"All examples must be of one kind, but there are {shapes}.")
        if self.target_classes and not self.shared_classes:
            raise DalabError(
                "The source and the target have no class name in common.\n"
                f"  Source: {listing(self.classes)}\n  Target: {listing(self.target_classes)}\n"
                "Rename the classes to match. If the target's folders are not classes, pass "
                "ignore_target_labels (on the command line, --ignore-target-labels)."
            )
        if pairs := near_misses(self.target_private_classes, self.source_private_classes):
            alike = listing(f"{theirs!r} (target) and {ours!r} (source)" for theirs, ours in pairs)
            message = f"These names nearly match, and are kept as different classes: {alike}"
            warnings.warn(message, DalabWarning, stacklevel=4)

    @classmethod
    def from_arrays(
        cls, source_x: Any, source_y: Any, target_x: Any, target_y: Any = None
    ) -> "Task":
        """A task from arrays or tensors: N x D features or N images, and names or numbers."""
        return cls(
            from_array("source", source_x, source_y), from_array("target", target_x, target_y)
        )

    def without_target_labels(self) -> "Task":
        """The task as a real user has it."""
        return Task(self.source, replace(self.target, labels=[None] * len(self.target)))

    @cached_property
    def digests(self) -> list[str]:
        """A name for the content of each of `examples`."""
        return digests(self.examples.items)

    @cached_property
    def image_side(self) -> int | None:
        """The usual length of a source image's longer side, in pixels. None for feature arrays."""
        if self.source.shapes != {"images"}:
            return None
        sample = self.source.items[:: max(1, len(self.source) // 100)]
        return int(np.median([longest_side(item) for item in sample]))

    @cached_property
    def labels(self) -> np.ndarray:
        """The class number of each of `examples`; -1 for a target-private or unlabelled one."""
        number: dict[str | None, int] = {name: k for k, name in enumerate(self.classes)}
        return np.array([number.get(label, -1) for label in self.examples.labels])

    @property
    def groups(self) -> list[str]:
        """Each example's group: source-private, source-shared, target-shared or target-private.

        Without labels to tell them apart, it is just "source" or "target".
        """
        shared = set(self.shared_classes)
        return [
            f"{side}-{'shared' if label in shared else 'private'}" if shared and label else side
            for side, domain in (("source", self.source), ("target", self.target))
            for label in domain.labels
        ]

    def images(self, rows: Iterable[int], side: int | None = None) -> np.ndarray:
        """The pictures at these rows of `examples` (and of `run.outputs`), N x side x side x 3."""
        if self.image_side is None:
            raise DalabError("This task holds features, so there are no images to show.")
        return read_images(self.examples.take(rows).items, side or min(self.image_side, 128))

    def __repr__(self) -> str:
        return task_as_text(self)

    def _repr_html_(self) -> str:
        return task_as_html(self)


def load_task(
    source: Spelling = "digits/printed",
    target: Spelling = "digits/mnist",
    setting: str | None = None,
    *,
    source_classes: Classes = None,
    target_classes: Classes = None,
    ignore_target_labels: bool = False,
) -> Task:
    """Read a source and a target: benchmarks by name, folders, list files, or several of each.

    `setting` cuts domains that have the same classes down to a standard split. `source_classes` and
    `target_classes` give any other split. `ignore_target_labels` reads the target as unlabelled.
    """
    if setting is not None:
        setting = splits.check_setting(setting)
        if source_classes is not None or target_classes is not None:
            raise DalabError("Give a setting, or source_classes and target_classes, but not both.")
    sources, targets = _respelt(load_domain(source), load_domain(target))
    Cs, Ct = _classes(sources), _classes(targets)
    if setting is not None and Cs == Ct:
        source_classes, target_classes = splits.standard_split(Cs, setting)
    elif setting is not None and (not Ct or setting != splits.setting_of(Cs, Ct)):
        found = f"already make a {splits.setting_of(Cs, Ct)} task" if Ct else "lack target labels"
        raise DalabError(
            f"The {setting} setting is cut from domains with the same classes, but these {found}. "
            "Leave the setting out: no method needs to be told it."
        )
    sources, targets = _keep(sources, source_classes), _keep(targets, target_classes)
    if ignore_target_labels:
        targets = replace(targets, labels=[None] * len(targets))
    return Task(sources, targets)
