"""Labels that a person has checked, matched to the examples that they belong to."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from dalab.data import images
from dalab.data.domains import Domain, Spelling, load_domain, require_files
from dalab.data.names import class_key
from dalab.errors import DalabError


def label_by_content(labelled: Iterable[tuple[str, str, str]]) -> dict[str, str]:
    """One label for each digest, from (path, digest, label), so that exact copies share it."""
    first: dict[str, tuple[str, str]] = {}
    for path, digest, label in labelled:
        first_path, first_label = first.setdefault(digest, (path, label))
        if class_key(label) != class_key(first_label):
            raise DalabError(
                f"One example is given two labels: {first_label!r} as {first_path}, and {label!r} "
                f"as {path}. Keep one of them."
            )
    return {digest: label for digest, (_, label) in first.items()}


def _place(path: str) -> Path:
    return Path(path).resolve() if Path(path).exists() else Path(path)  # arrays' rows are no files


def labels_for(
    spelling: Spelling, paths: Sequence[str], digests: Sequence[str], classes: Collection[str] = ()
) -> tuple[list[str | None], Domain]:
    """The label, as written, that `spelling` gives each example; and the others that it labels.

    Examples are matched by path, or else by content. A mark such as -1 or NA is no label, unless
    it is one of `classes`.
    """
    listed = load_domain(spelling, classes, must_exist=False).without_placeholders(classes)
    listed = listed.take(row for row, label in enumerate(listed.labels) if label)
    digest_at = {_place(path): digest for path, digest in zip(paths, digests, strict=True)}
    places = [_place(path) for path in listed.paths]
    elsewhere = [row for row, place in enumerate(places) if place not in digest_at]
    unread = listed.take(elsewhere)
    require_files(unread)
    digest_at.update(zip((places[r] for r in elsewhere), images.digests(unread.items), strict=True))
    contents, given = [digest_at[place] for place in places], set(digests)
    labels = label_by_content(zip(listed.paths, contents, filter(None, listed.labels), strict=True))
    others = listed.take(row for row, digest in enumerate(contents) if digest not in given)
    return [labels.get(digest) for digest in digests], others
