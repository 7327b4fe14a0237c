"""One kind of progress bar, for terminals and notebooks."""

import sys
from typing import Any

from tqdm import tqdm


class _NotebookLine:
    """One output, rewritten in place. A widget would leave its first frame in the saved file."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self.handle: Any = None

    def write(self, text: str) -> None:
        from IPython.display import display

        content = {"text/plain": text.strip()} if text.strip() else {}
        if self.handle:
            self.handle.update(content, raw=True)
        elif content:
            self.handle = display(content, raw=True, display_id=True)


def progress_bar(label: str, total: int, show: bool, done: int = 0) -> Any:
    """A bar that appears only if there is a wait, and leaves nothing behind."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    file = _NotebookLine() if hasattr(shell, "kernel") else None
    looks = {"delay": 1, "mininterval": 0.5, "leave": False, "file": file}
    return tqdm(desc=label, total=total, initial=done, disable=not show, **looks)
