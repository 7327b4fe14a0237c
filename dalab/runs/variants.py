"""The configurations of a comparison, each under a name that says which it is."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from dalab.errors import DalabError
from dalab.recipes import check_request, default_threshold, ignored_by

type Given = dict[str, Any]


class Variant(NamedTuple):
    name: str
    options: Given  # "method" among them, as a name


def read_by(method: str, options: Mapping[str, Any]) -> Given:
    """Those of the options that this method reads."""
    return {name: value for name, value in options.items() if name not in ignored_by(method)}


def describe(name: str, options: Mapping[str, Any]) -> str:
    return ", ".join([name, *(f"{option}={value}" for option, value in options.items())])


def _threshold(options: Given) -> str | float:
    checked = check_request({name: v for name, v in options.items() if name != "backbone"})
    return checked.threshold if "threshold" in options else default_threshold(checked)


def expand(named: Iterable[Variant], shared: Given) -> list[Variant]:
    """Give each variant the shared options that it reads, and a baseline with its threshold."""
    variants = [Variant(name, read_by(own["method"], shared) | own) for name, own in named]
    if unread := [name for name in shared if all(name not in v.options for v in variants)]:
        raise DalabError(f"The option {unread[0]} does nothing for these methods. Leave it out.")

    thresholds = [_threshold(variant.options) for variant in variants]
    baselines = [v for v in variants if v.options["method"] == "source_only"]
    covered = [_threshold(baseline.options) for baseline in baselines]
    for threshold in dict.fromkeys(thresholds) if baselines else ():
        if threshold not in covered:
            name, options = baselines[0]
            extra = {"threshold": threshold}
            variants.append(Variant(describe(name, extra), options | extra))
    return variants
