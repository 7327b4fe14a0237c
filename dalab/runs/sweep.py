"""Run a grid's jobs here, in several processes, or on Slurm, and gather `results.csv`."""

import os
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import lru_cache
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from dalab.data.storage import write_csv
from dalab.data.tasks import Task, load_task
from dalab.engine.features import load_inputs
from dalab.errors import DalabError, listing
from dalab.runs import folders, tables
from dalab.runs.grid import Job
from dalab.runs.plan import plan
from dalab.runs.train import train

type Row = dict[str, Any]

MAX_ARRAY = 1000  # Slurm refuses a longer array of jobs, unless it is set up otherwise
MARKER = ".sweep"  # says that the results.csv beside it is ours to rewrite


@lru_cache(maxsize=1)  # jobs come task by task
def _cached_task(arguments: tuple[tuple[str, Any], ...]) -> Task:
    return load_task(**dict(arguments))


def _task(job: Job) -> Task:
    return _cached_task(
        tuple((k, tuple(v) if isinstance(v, list) else v) for k, v in job.task.items())
    )


def _described(job: Job) -> Row:
    task = {k: ",".join(map(str, v)) if isinstance(v, list) else v for k, v in job.task.items()}
    return task | job.options | {"variant": job.variant, "folder": f"runs/{job.name}"}


def _failed(job: Job, cause: str) -> Row:
    return _described(job) | {"status": "failed", "error": cause}


def run_job(job: Job, out: Path | None) -> Row:
    """Train one job, resume it, or open it if it is finished. A failure becomes a row too."""
    try:
        folder = out / "runs" / job.name if out else None
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* holds this run already")  # the sweep says so
            run = train(_task(job), out=folder, progress=False, **job.options)
    except DalabError as error:
        return _failed(job, str(error))
    except Exception as error:  # one run out of memory must not cost the rest
        traceback.print_exc()
        return _failed(job, f"{type(error).__name__}: {error}")
    row = tables.row(run, job.variant)
    varied = {name: value for name, value in _described(job).items() if name not in row}
    return row | varied | {"status": "done", "error": ""}


def _run_share(jobs: Sequence[Job], out: Path) -> list[Row]:
    return [run_job(job, out) for job in jobs]


def _become_worker(number: int, workers: int) -> None:
    """Take a share of this machine's cores, and one of its GPUs."""
    torch.set_num_threads(max(1, torch.get_num_threads() // workers))
    os.environ["LOCAL_RANK"] = str(number % max(1, torch.cuda.device_count()))


def extract_features(jobs: Sequence[Job]) -> None:
    """Fill the feature cache first, so that workers do not each compute the same features."""
    seen = set()
    for job in jobs:
        try:
            planned = plan(_task(job), **job.options)
            task, options = planned.task, planned.options
            key = (str(job.task), options.backbone, options.image_size, options.precision)
            if not options.finetune and key not in seen:
                seen.add(key)
                load_inputs(task.examples.items, task.digests, options, None, planned.runtime)
        except DalabError:
            continue  # the job will meet the same error, and report it in its row


def _after_death(share: list[Job], out: Path, cause: str) -> list[Row]:
    """Whatever the process had finished still counts."""
    return [run_job(job, out) if _finished(job, out) else _failed(job, cause) for job in share]


def _in_workers(jobs: list[Job], out: Path, workers: int) -> Iterator[Row]:
    extract_features(jobs)
    shares, futures = [jobs[n::workers] for n in range(min(workers, len(jobs)))], []
    with ExitStack() as stack:
        for number, share in enumerate(shares):  # a pool each, since one death ends a whole pool
            pool = ProcessPoolExecutor(1, get_context("spawn"), _become_worker, (number, workers))
            futures.append(stack.enter_context(pool).submit(_run_share, share, out))
        for share, future in zip(shares, futures, strict=True):
            cause = "Its process died, perhaps for lack of memory. Try fewer workers."
            yield from _after_death(share, out, cause) if future.exception() else future.result()


def _on_slurm(jobs: list[Job], out: Path, settings: dict[str, Any]) -> Iterator[Row]:
    import submitit

    executor = submitit.AutoExecutor(out / "logs", cluster="slurm")
    executor.update_parameters(**{"timeout_min": 240} | settings)
    executor.submit(extract_features, jobs).wait()  # on a compute node, like the jobs
    shares = [jobs[n::MAX_ARRAY] for n in range(min(MAX_ARRAY, len(jobs)))]
    handles = executor.map_array(_run_share, shares, [out] * len(shares))
    try:
        for share, handle in zip(shares, handles, strict=True):
            cause = f"Its process died: see {handle.paths.stderr}"
            yield from _after_death(share, out, cause) if handle.exception() else handle.result()
    finally:
        for handle in handles:
            if not handle.done():
                handle.cancel(check=False)


def _finished(job: Job, out: Path) -> bool:
    return (out / "runs" / job.name / folders.CONFIG).exists()


def sweep(
    jobs: list[Job], out: Path, workers: int | None = None, slurm: dict[str, Any] | None = None
) -> pd.DataFrame:
    """Run the jobs that are not finished yet, and write `results.csv` with a row for every job."""
    if not (out / MARKER).exists() and (held := [entry.name for entry in out.glob("[!.]*")]):
        raise DalabError(f"{out} holds {listing(held, most=5)}, and is no sweep. Choose another.")
    out.mkdir(parents=True, exist_ok=True)
    (out / MARKER).touch()
    _cached_task.cache_clear()
    workers = workers or max(1, torch.cuda.device_count())
    unfinished = [job for job in jobs if not _finished(job, out)]
    if kept := len(jobs) - len(unfinished):
        print(f"{kept} of the {len(jobs)} runs are finished already, and kept.", file=sys.stderr)
    done_elsewhere: Iterable[Row] = []
    if unfinished and slurm is not None:
        done_elsewhere = _on_slurm(unfinished, out, slurm)
    elif unfinished and workers > 1:
        done_elsewhere = _in_workers(unfinished, out, workers)
    rows = {row["folder"]: row for row in done_elsewhere}
    for number, job in enumerate(jobs, start=1):
        key = _described(job)["folder"]
        row = rows[key] = rows.get(key) or run_job(job, out)
        print(f"[{number}/{len(jobs)}] {job.name}: {row['status']} {row['error']}", file=sys.stderr)
    table = tables.table(rows[_described(job)["folder"]] for job in jobs)
    write_csv(table, out / "results.csv")
    return table
