"""Class names: when two spellings are one class, and the order that classes go in."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import lru_cache

# What people, spreadsheets and programs write where there is no label.
PLACEHOLDERS = {"-1", "NA", "n/a", "#n/a", "nan", "null", "?", "-"}


@lru_cache(maxsize=2**14)
def class_key(name: str) -> str:
    """What is left of a name when case, spaces, underscores, hyphens and Unicode form are gone."""
    key = unicodedata.normalize("NFKC", name).casefold().strip()
    if re.fullmatch(r"-?\d+(\.\d+)?(e\+\d+)|-?\d+\.0+", key) and float(key).is_integer():
        return str(int(float(key)))  # programs save whole numbers as 1.0 or 1.0e+00
    # A separator carries meaning between digits ("1-1" is not "11") and at either end ("-1", "A-").
    key = re.sub(r"(?<=\d)[\s_-]+(?=\d)", "\0", key)
    return re.sub(r"(?<=[^\s_-])[\s_-]+(?=[^\s_-])", "", key)


def respell(labels: Sequence[str | None], settled: Iterable[str] = ()) -> list[str | None]:
    """Give each class one spelling: the `settled` one, or else its commonest."""
    spelling = {class_key(name): name for name in settled}
    for name, _ in Counter(filter(None, labels)).most_common():
        spelling.setdefault(class_key(name), name)
    return [spelling[class_key(label)] if label else None for label in labels]


def unknown_word(classes: Iterable[str]) -> str:
    """What a rejection is called. A class that is itself called "unknown" keeps its name."""
    return "unknown (rejected)" if "unknown" in map(class_key, classes) else "unknown"


def in_order(names: Iterable[str]) -> list[str]:
    """Distinct names in alphabetical order, with numbers by value: 2 comes before 10."""

    def key(name: str) -> tuple[list[str | int], str]:
        parts = re.split(r"(\d+)", name.casefold())
        return [int(part) if i % 2 else part for i, part in enumerate(parts)], name

    return sorted(set(names), key=key)


def near_misses(names: Iterable[str], others: Iterable[str]) -> list[tuple[str, str]]:
    """Pairs that may be one class misspelt. Names that differ only in a number are not."""

    def letters(name: str) -> str:
        return re.sub(r"\d", "", class_key(name))

    by_letters = {letters(other): other for other in others}
    return [
        (name, by_letters[match])
        for name in names
        if letters(name) not in by_letters
        for match in get_close_matches(letters(name), by_letters, n=1, cutoff=0.8)
    ]
