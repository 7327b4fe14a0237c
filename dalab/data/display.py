"""How a task shows itself: as text in a terminal, and with sample images in a notebook."""

import base64
import io
from collections import defaultdict
from html import escape
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from dalab.errors import listing

if TYPE_CHECKING:
    from dalab.data.tasks import Task

SAMPLES = 10


def _domains(task: "Task") -> dict[str, list[int]]:
    """A line about each domain, and the rows of `task.examples` that it holds."""
    rows = defaultdict(list)
    for row, name in enumerate(task.examples.domains):
        rows["Source" if row < len(task.source) else "Target", name].append(row)
    described = {}
    for (side, name), its_rows in rows.items():
        K = len({task.examples.labels[row] for row in its_rows} - {None})
        classes = f"{K:,} classes" if K else "unlabelled"
        described[f"{side}: {name}, {len(its_rows):,} examples, {classes}"] = its_rows
    return described


def _label_sets(task: "Task") -> list[str]:
    if task.setting is None:
        return [f"Source classes ({len(task.source_classes):,}): {listing(task.source_classes)}"]
    sets = {
        "Shared": task.shared_classes,
        "Source-private": task.source_private_classes,
        "Target-private": task.target_private_classes,
    }
    return [f"Setting: {task.setting}, commonness {task.commonness:.2f}"] + [
        f"{kind} ({len(names):,}): {listing(names)}" for kind, names in sets.items() if names
    ]


def _checked(task: "Task") -> list[str]:
    count, new = sum(map(bool, task.checked)), task.classes[len(task.source_classes) :]
    lines = [f"Checked: {count:,} of the target's examples"] if count else []
    return lines + ([f"New classes ({len(new):,}): {listing(new)}"] if new else [])


def task_as_text(task: "Task") -> str:
    return "\n".join([*_domains(task), *_label_sets(task), *_checked(task)])


def _strip(task: "Task", rows: list[int]) -> str:
    if task.image_side is None:
        return ""
    rows = sorted(rows, key=lambda row: task.labels[row])
    middles = (np.arange(SAMPLES) + 0.5) * len(rows) / SAMPLES
    png = io.BytesIO()
    images = task.images(dict.fromkeys(rows[int(middle)] for middle in middles), side=56)
    Image.fromarray(np.concatenate(images, axis=1)).save(png, "PNG")
    encoded = base64.b64encode(png.getvalue()).decode()
    return f'<br><img alt="Sample images" src="data:image/png;base64,{encoded}">'


def as_html_text(text: str) -> str:
    """Text that stays text in a notebook. MathJax cannot pair dollar signs across elements."""
    return escape(text).replace("$", "<span>$</span>")


def task_as_html(task: "Task") -> str:
    lines = [as_html_text(line) + _strip(task, rows) for line, rows in _domains(task).items()]
    lines.append("<br>".join(map(as_html_text, _label_sets(task) + _checked(task))))
    return "".join(f"<p>{line}</p>" for line in lines)
