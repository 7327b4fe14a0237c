"""A task: a labelled source and a target, with their classes matched by name."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dalab.data import splits
from dalab.data.checked import label_by_content, labels_for
from dalab.data.display import task_as_html, task_as_text
from dalab.data.domains import (
    Domain,
    Spelling,
    as_label,
    column_names,
    from_array,
    load_domain,
    to_numpy,
)
from dalab.data.images import digests, longest_side, read_images
from dalab.data.names import class_key, in_order, near_misses, respell, unknown_word
from dalab.errors import DalabError, DalabWarning, listing, unknown

type Classes = str | int | Iterable[str | int] | None

MAX_CLASSES = 5_000
NEAR_MISS = "These names nearly match, and are kept as different classes"


def _classes(domain: Domain) -> list[str]:
    return in_order(label for label in domain.labels if label is not None)


def _by_row(labels: list[str | None]) -> dict[int, str]:
    return {row: label for row, label in enumerate(labels) if label}


def _warn(finding: str, names: list[str]) -> None:
    if names:
        warnings.warn(f"{finding}: {listing(names, most=10)}", DalabWarning, stacklevel=4)


def _tidy_source(source: Domain) -> Domain:
    """One spelling for each class. -1 is a class in the usual pair of -1 and +1."""
    signs = {class_key(name).lstrip("+") for name in _classes(source)} == {"-1", "1"}
    source = source.without_placeholders(["-1"] if signs else [])
    return replace(source, labels=respell(source.labels))


def _tidy_target(target: Domain, classes: list[str]) -> Domain:
    return replace(target, labels=respell(target.without_placeholders(classes).labels, classes))


def _without_nested_target(source: Domain, target: Domain) -> Domain:
    """A target folder that sits inside the source's folder is not one of the source's classes."""
    outer, inner = (
        {Path(name).expanduser().resolve() for name in set(domain.domains)}
        for domain in (source, target)
    )
    nested = {folder for folder in inner if outer.intersection(folder.parents)}
    if not nested:
        return source
    _warn("The target is inside the source, and is left out of it", sorted(map(str, nested)))
    places = (Path(path).resolve() for path in source.paths)
    return source.take(row for row, at in enumerate(places) if nested.isdisjoint([at, *at.parents]))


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

    `classes` are the classifier's outputs, in order: the source's, then any that `checked` adds.
    `checked` has an entry for each target example: a class, `unknown`, or None. Whatever depends
    on the target's own labels is empty, or None, when it has none.
    """

    def __init__(
        self,
        source: Domain,
        target: Domain,
        checked: Spelling | Mapping[int, str] | None = None,
        columns: list[str] | None = None,
        integer_labels: bool = False,
    ) -> None:
        self.source, self.target = replace(source, labels=respell(source.labels)), target
        self.columns, self.integer_labels = columns, integer_labels  # as `from_arrays` got them
        self.source_classes = _classes(self.source)
        self._check_examples()
        self.digests = digests(source.items + target.items)  # the content of each of `examples`

        self.unknown = unknown_word(self.source_classes)
        settled = [*self.source_classes, self.unknown]
        self.checked = respell(self._checked_as_written(checked), settled)
        new_classes = in_order(set(filter(None, self.checked)).difference(settled))
        self.classes = self.source_classes + new_classes
        alike = [f"{a!r} (checked) and {b!r}" for a, b in near_misses(new_classes, settled)]
        _warn(NEAR_MISS, alike)

        # The target's own labels come last, so that nothing above can depend on them.
        self.target = replace(target, labels=respell(target.labels, settled + new_classes))
        self.target_classes = _classes(self.target)
        Cs, Ct = set(self.source_classes), set(self.target_classes)
        self.shared_classes = in_order(Cs & Ct)
        self.source_private_classes = in_order(Cs - Ct) if Ct else []
        self.target_private_classes = in_order(Ct - Cs)
        self.setting = splits.setting_of(Cs, Ct) if Ct else None
        self.commonness = splits.commonness(Cs, Ct) if Ct else None
        self.examples = Domain.pool([self.source, self.target])  # the row order of `run.outputs`
        self._check_target_classes()

    def _checked_as_written(self, checked: Spelling | Mapping[int, str] | None) -> list[str | None]:
        paths, contents = self.target.paths, self.digests[len(self.source) :]
        if checked is None or isinstance(checked, Mapping):
            rows = (checked or {}).items()
            by_content = label_by_content((paths[row], contents[row], label) for row, label in rows)
            return [by_content.get(digest) for digest in contents]
        labels, others = labels_for(checked, paths, contents, self.source_classes)
        if others:
            raise DalabError(
                f"{len(others):,} checked example(s) in {others.name} are not in the target, by "
                f"path or by content: {listing(others.paths, most=10)}"
            )
        if not any(labels):
            _warn("Nothing is checked, because no label is filled in", [str(checked)])
        return labels

    def _check_examples(self) -> None:
        source, target, classes = self.source, self.target, self.source_classes
        if loose := [p for p, y in zip(source.paths, source.labels, strict=True) if y is None]:
            raise DalabError(
                f"Every source image needs a label, from its class folder or its line in a list. "
                f"{len(loose):,} in {source.name} have none: {listing(loose, most=5)}. Marks such "
                "as -1 and NA count as none: rename a class that is called so."
            )
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise DalabError(
                f"The source needs from 2 to {MAX_CLASSES:,} classes, but {source.name} has "
                f"{len(classes):,}: {listing(classes, most=5)}"
            )
        if not target:
            raise DalabError("The target has no examples.")
        if len(shapes := source.shapes | target.shapes) > 1:
            kinds = " and ".join(sorted(shapes))
            raise DalabError(f"All examples must be of one kind, but there are {kinds}.")

    def _check_target_classes(self) -> None:
        if self.target_classes and not self.shared_classes:
            raise DalabError(
                "The source and the target have no class name in common.\n"
                f"  Source: {listing(self.source_classes)}\n"
                f"  Target: {listing(self.target_classes)}\n"
                "Rename the classes to match. If the target's folders are not classes, pass "
                "ignore_target_labels (on the command line, --ignore-target-labels)."
            )
        pairs = near_misses(self.target_private_classes, self.source_private_classes)
        _warn(NEAR_MISS, [f"{theirs!r} (target) and {ours!r} (source)" for theirs, ours in pairs])

    @classmethod
    def from_arrays(
        cls,
        source_x: Any,
        source_y: Any,
        target_x: Any,
        target_y: Any = None,
        checked: Mapping[int, Any] | None = None,
    ) -> "Task":
        """A task from arrays, tensors or DataFrames of features or images, and names or numbers.

        `checked` maps rows of the target, counted from 0, to the labels that a person gave them.
        """
        columns = column_names(source_x)
        source = _tidy_source(from_array("source", source_x, source_y))
        classes = _classes(source)
        target = _tidy_target(from_array("target", target_x, target_y, columns), classes)
        given = {} if checked is None else dict(checked)
        if strays := [repr(row) for row in given if row not in range(len(target))]:
            raise DalabError(
                f"checked names rows that the target lacks: {listing(strays)}. Its rows run from 0 "
                f"to {len(target) - 1}."
            )
        written = replace(target, labels=[as_label(given.get(row)) for row in range(len(target))])
        labels = written.without_placeholders(classes).labels
        integers = all(type(label) is int for label in to_numpy(source_y).ravel().tolist())
        return cls(source, target, _by_row(labels), columns, integers)

    def without_target_labels(self) -> "Task":
        """The task as a real user has it. Checked labels stay."""
        target = replace(self.target, labels=[None] * len(self.target))
        return Task(self.source, target, _by_row(self.checked), self.columns, self.integer_labels)

    @cached_property
    def image_side(self) -> int | None:
        """The usual length of a source image's longer side, in pixels. None for feature arrays."""
        if self.source.shapes != {"images"}:
            return None
        sample = self.source.items[:: max(1, len(self.source) // 100)]
        return int(np.median([longest_side(item) for item in sample]))

    @cached_property
    def labels(self) -> np.ndarray:
        """Where the label of each of `examples` is in `classes`; -1 if it is not there."""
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


def _warn_of_repeated_files(task: Task) -> None:
    examples, shared, relabelled = task.examples, [], []
    first_row: dict[str, int] = {}
    for row, digest in enumerate(task.digests):
        first = first_row.setdefault(digest, row)
        if first == row or not isinstance(examples.items[row], Path):
            continue
        pair = f"{examples.paths[first]} and {examples.paths[row]}"
        if first < len(task.source) <= row:
            shared.append(pair)
        if len({examples.labels[first], examples.labels[row]} - {None}) == 2:
            relabelled.append(pair)
    _warn("These images are in both the source and the target, which flatters the scores", shared)
    _warn("These are the same image under two labels", relabelled)


def load_task(
    source: Spelling = "digits/printed",
    target: Spelling = "digits/mnist",
    setting: str | None = None,
    *,
    source_classes: Classes = None,
    target_classes: Classes = None,
    ignore_target_labels: bool = False,
    checked: Spelling | None = None,
) -> Task:
    """Read a source and a target: benchmarks by name, folders, list files, or several of each.

    `setting` cuts domains that have the same classes down to a standard split. `source_classes` and
    `target_classes` give any other split. `ignore_target_labels` reads the target as unlabelled.
    `checked` names target images that a person has labelled, for training to use.
    """
    if setting is not None:
        setting = splits.check_setting(setting)
        if source_classes is not None or target_classes is not None:
            raise DalabError("Give a setting, or source_classes and target_classes, but not both.")
    sources = load_domain(source)
    targets = load_domain(target, _classes(sources))
    sources = _tidy_source(_without_nested_target(sources, targets))
    targets = _tidy_target(targets, _classes(sources))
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
    task = Task(sources, targets, checked)
    _warn_of_repeated_files(task)
    return task
