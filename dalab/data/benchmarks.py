"""The public benchmarks: found under `$DALAB_DATA`, or downloaded there once."""

import shutil
import sys
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from dalab.data.files import LITTER, images_under
from dalab.data.images import SUFFIXES
from dalab.data.names import class_key
from dalab.data.storage import data_folder
from dalab.errors import DalabError


@dataclass(frozen=True)
class Benchmark:
    counts: dict[str, int]  # images in each domain
    urls: tuple[str, ...]  # a zip file for each "{domain}", or parquet files holding all domains
    sha256: dict[str, str] = field(default_factory=dict)  # by file name, where one is published


PYKALE = "https://github.com/pykale/data/raw/f5bb59f4d837a0acd17aa9ba51b9634f194f4095"
HUB = "https://huggingface.co/datasets/flwrlabs"
OFFICE_HOME = f"{HUB}/office-home/resolve/d430d44779e929b335be368ab3456484e5de36bb"
PACS = f"{HUB}/pacs/resolve/394113073258ead631f617d2e13bb377c0715c4b"
PACS_FILE = "train-00000-of-00001.parquet"

BENCHMARKS = {
    "office31": Benchmark(
        {"amazon": 2817, "dslr": 498, "webcam": 795},
        (PYKALE + "/images/office/{domain}.zip",),
    ),
    "officehome": Benchmark(
        {"art": 2427, "clipart": 4365, "product": 4439, "real_world": 4357},
        tuple(f"{OFFICE_HOME}/data/train-0000{part}-of-00003.parquet" for part in range(3)),
    ),
    "pacs": Benchmark(
        {"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929},
        (f"{PACS}/data/{PACS_FILE}",),
        {PACS_FILE: "4fc041ee92eec6043fe6e2859e8bdd138e5f958bc621afd153879812cbe65ff5"},
    ),
}

type Packed = tuple[str, str, str, bytes]  # an image's domain, class, file name and content


def _from_zip(archive: Path, domain: str) -> Iterator[Packed]:
    with zipfile.ZipFile(archive) as opened:
        for member in map(PurePosixPath, opened.namelist()):
            litter = member.name.startswith(".") or LITTER.intersection(member.parts)
            if member.suffix.lower() in SUFFIXES and not litter:
                yield domain, member.parent.name, member.name, opened.read(str(member))


def _from_parquet(archive: Path) -> Iterator[Packed]:
    import json

    import pyarrow.parquet as pq

    with pq.ParquetFile(archive) as table:
        # Hugging Face stores labels as numbers, and their names in the file's metadata.
        features = json.loads(table.schema_arrow.metadata[b"huggingface"])["info"]["features"]
        rows = (row for batch in table.iter_batches(64) for row in batch.to_pylist())
        for number, row in enumerate(rows):
            content = row["image"]["bytes"]
            name = f"{archive.stem}-{number:05}.{'png' if content[1:4] == b'PNG' else 'jpg'}"
            yield row["domain"], features["label"]["names"][row["label"]], name, content


def _download(name: str, domain: str, root: Path) -> None:
    """Fetch and unpack in a hidden folder. A domain takes its real name once its count is right."""
    import pooch

    pooch.get_logger().setLevel("WARNING")
    benchmark, staging = BENCHMARKS[name], root / ".download"
    unpacked = staging / "unpacked"
    shutil.rmtree(unpacked, ignore_errors=True)  # left by a kill; whole archives are kept
    domains = {class_key(each): each for each in benchmark.counts}
    for url in (template.format(domain=domain) for template in benchmark.urls):
        print(f"Downloading {url}", file=sys.stderr)
        archive = staging / url.rpartition("/")[2]
        fetch = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=(5, 60))
        sha256 = benchmark.sha256.get(archive.name)
        pooch.retrieve(url, sha256, archive.name, staging, downloader=fetch)
        packed = _from_zip(archive, domain) if archive.suffix == ".zip" else _from_parquet(archive)
        for owner, label, file, content in packed:
            folder = unpacked / domains[class_key(owner)] / Path(label).name.lstrip(".")
            folder.mkdir(parents=True, exist_ok=True)
            (folder / file).write_bytes(content)
    for folder in sorted({unpacked / domain, *unpacked.glob("*")}):
        found = len(list(images_under(folder))) if folder.exists() else 0
        if found != benchmark.counts[folder.name]:
            raise ValueError(
                f"{folder.name} has {found} images, not {benchmark.counts[folder.name]}"
            )
        if not _local_copy(root, folder.name):
            folder.rename(root / folder.name)
    shutil.rmtree(staging)


def _local_copy(parent: Path, name: str) -> Path | None:
    """The subfolder of this name, however it is spelt: "Real World" is real_world."""
    same = (each for each in sorted(parent.glob("*")) if class_key(each.name) == class_key(name))
    return next((each for each in same if each.is_dir()), None)


def is_at_hand(name: str, domain: str) -> bool:
    """Whether one domain of a benchmark can be read without a download."""
    root = _local_copy(data_folder(), name)
    return bool(root and _local_copy(root, domain))


def benchmark_folder(name: str, domain: str) -> Path:
    """The folder that holds one domain of a benchmark."""
    root = _local_copy(data_folder(), name) or data_folder() / name
    if folder := _local_copy(root, domain):
        return folder

    from filelock import FileLock

    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / ".lock"):
            if not _local_copy(root, domain):  # another process may have got there first
                _download(name, domain, root)
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        if not isinstance(error, OSError):  # what arrived is wrong, so do not keep it for next time
            shutil.rmtree(root / ".download", ignore_errors=True)
        raise DalabError(
            f"Could not download {name}/{domain}. Put a copy in {root / domain}, with a folder for "
            f"each class, or set DALAB_DATA to the folder that holds {name}/. The cause: {error}"
        ) from None
    return root / domain
