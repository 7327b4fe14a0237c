"""Find the images, and their labels, in a folder."""

import os
import re
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path

from dalab.data.images import SUFFIXES
from dalab.data.names import class_key
from dalab.errors import DalabWarning, listing

type Labelled = list[tuple[Path, str | None]]

LITTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
SPLIT = re.compile(
    r"(?:train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?|dev|eval|holdout|unlabell?ed)"
    r"(?:set|data|images|\d*)"
)


def is_image(file: Path) -> bool:
    if file.suffix.lower() in SUFFIXES:
        return True
    if file.suffix or not file.is_file():
        return False
    with file.open("rb") as opened:  # images saved from the web often have no suffix
        return opened.read(4).startswith((b"\xff\xd8\xff", b"\x89PNG", b"RIFF"))


def _entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """The subfolders and the images directly in a folder, without hidden files or litter."""
    folders, images = [], []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name in LITTER:
            continue
        if entry.is_dir():
            folders.append(folder / entry.name)
        elif is_image(folder / entry.name):
            images.append(folder / entry.name)
    return folders, images


def images_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every image at any depth. Links are followed, except back up into a folder `above`."""
    if folder.resolve() not in above:
        folders, images = _entries(folder)
        yield from images
        for subfolder in folders:
            yield from images_under(subfolder, above | {folder.resolve()})


def _wraps_a_dataset(folder: Path) -> bool:
    subfolders, images = _entries(folder)
    return folder.name == "images" or (bool(subfolders) and not images)


def read_folder(folder: Path, classes: Collection[str] = ()) -> Labelled:
    """Images in class folders take the folder's name as their label. Loose images have none.

    Splits (train, test) and a lone wrapper are looked into, unless they are among `classes`.
    """
    subfolders, loose = _entries(folder)
    images = {sub: list(images_under(sub, frozenset({folder.resolve()}))) for sub in subfolders}
    if empty := [sub.name for sub in subfolders if not images[sub]]:
        message = f"{folder}: these class folders hold no images and are left out: {listing(empty)}"
        warnings.warn(message, DalabWarning, stacklevel=2)
    filled = [sub for sub in subfolders if images[sub]]
    known = set(map(class_key, classes))
    in_doubt = [sub for sub in filled if class_key(sub.name) not in known]
    splits = [sub for sub in in_doubt if SPLIT.fullmatch(class_key(sub.name))]
    lone = len(filled) == len(in_doubt) == 1 and not loose
    # It takes two names to be sure of splits: beside "bus" and "car", "train" is a class.
    if len(splits) >= 2 or (lone and _wraps_a_dataset(filled[0])):
        found = [example for sub in filled for example in read_folder(sub, classes)]
    else:
        if nested := [s for s in in_doubt if SPLIT.search(s.name.lower()) and _wraps_a_dataset(s)]:
            message = f"These are read as classes. If they are splits, pass one: {listing(nested)}"
            warnings.warn(message, DalabWarning, stacklevel=2)
        found = [(image, sub.name) for sub in filled for image in images[sub]]
    return found + [(image, None) for image in loose]
