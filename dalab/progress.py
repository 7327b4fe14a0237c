"""One kind of progress bar, for terminals and notebooks."""

from typing import Any

from tqdm.auto import tqdm


def progress_bar(label: str, total: int, show: bool, done: int = 0) -> Any:
    """A bar that appears only if there is a wait, and leaves nothing behind."""
    hidden = {} if show else {"disable": True}  # left unsaid, $TQDM_DISABLE decides
    return tqdm(desc=label, total=total, initial=done, delay=1, leave=False, **hidden)
