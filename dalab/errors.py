"""A user's mistake, told with its cause and its cure."""

from collections.abc import Iterable
from difflib import get_close_matches


class DalabError(ValueError):
    """Something that the user can put right. The message says how."""

    def _render_traceback_(self) -> list[str]:
        # Jupyter's hook: our stack would only bury the message.
        return [f"{type(self).__name__}: {self}"]


class Diverged(DalabError):
    """The loss stopped being finite. The same options would only do so again."""


class DalabWarning(UserWarning):
    """Something that the user should look at before trusting a result."""


def listing(names: Iterable[object], most: int = 40) -> str:
    """Names joined by commas, cut short where there are too many to read."""
    shown = [str(name) for name in names]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def unknown(kind: str, name: object, choices: Iterable[str]) -> DalabError:
    """The error for a misspelt name, with the nearest valid one."""
    valid = list(choices)
    nearest = get_close_matches(str(name).lower(), valid, n=1, cutoff=0)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    among = f" Choose from: {listing(valid)}." if 1 < len(valid) <= 20 else ""
    return DalabError(f"Unknown {kind} {name!r}.{hint}{among}")
