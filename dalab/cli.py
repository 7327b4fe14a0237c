"""The command line. Each command checks its arguments before it imports anything slow."""

import argparse
import json
import os
import sys
import warnings
from pathlib import Path
from typing import Any

from dalab import __version__
from dalab.config import Options, check_options
from dalab.data.splits import check_setting
from dalab.errors import DalabError, unknown
from dalab.recipes import check_request


def _run(notebooks: list[str], parameters: list[list[str]], out: Path, device: str | None) -> None:
    if device:
        check_options({"device": device})
        os.environ["DALAB_DEVICE"] = device  # each notebook's kernel inherits it

    from dalab.course.notebooks import run_notebooks

    run_notebooks(notebooks, dict(parameters), out)  # type: ignore[arg-type]


def _init(folder: Path, student: bool) -> None:
    from dalab.course.notebooks import copy_course

    print(f"Copied {len(copy_course(folder, student))} notebooks. Next: jupyter lab {folder}")


def _train(source: list[str], target: list[str], out: Path, **given: Any) -> None:
    cut = {name: given.pop(name) for name in list(given) if name not in Options.model_fields}
    options = check_request(given)
    if cut["setting"]:
        check_setting(cut["setting"])

    from dalab.data.tasks import load_task

    task = load_task(_domains(source), _domains(target), **cut)

    from dalab.engine.runtime import process_group
    from dalab.runs.train import train

    with process_group(options.device) as leader:
        if leader:
            print(task, file=sys.stderr)
        run = train(task, out=out, **given)
    if leader:
        print(json.dumps(run.metrics, indent=2))
        print(f"The run is in {out}", file=sys.stderr)


def _domains(names: list[str]) -> str | list[str]:
    return names[0] if len(names) == 1 else names  # one string may hold several, joined by commas


def _predict(run: Path, images: list[str], out: Path, overwrite: bool) -> None:
    if out.exists() and not overwrite:
        raise DalabError(f"{out} exists already. Choose another name, or add --overwrite.")

    from dalab.data.storage import write_csv
    from dalab.runs.run import load_run

    predictions = load_run(run).predict(_domains(images))
    out.parent.mkdir(parents=True, exist_ok=True)
    write_csv(predictions, out)
    print(f"{len(predictions):,} predictions are in {out}", file=sys.stderr)


def _audit(
    run: Path, labels: list[str], baseline: Path | None, sample: int | None, out: Path | None
) -> None:
    if bool(labels) == bool(out) or (labels and sample) or (sample is not None and sample < 1):
        raise DalabError("Give labels to score, or else --sample N --out DIR to draw a sample.")

    from dalab.runs.audit import audit, random_sample, write_list
    from dalab.runs.run import load_run

    opened = load_run(run)
    if out is None:
        print(audit(opened, _domains(labels), baseline).round(3).to_string())
        return

    from dalab.plot.pictures import save_contact_sheets

    rows = random_sample(opened, sample or 50)
    if opened.config["input"] == "images":
        opened.images(rows.index)  # a missing file stops us before anything is written
    write_list(rows[["path"]], out / "audit.csv")
    if opened.config["input"] == "images":
        save_contact_sheets(opened, rows.index, out / "audit.png")
    print(f"Fill in the labels, then: dalab audit {run} {out / 'audit.csv'}", file=sys.stderr)


def _sweep(grid: Path, out: Path, workers: int | None, slurm: bool) -> None:
    from dalab.runs.grid import read_grid

    if workers is not None and workers < 1:
        raise DalabError("--workers must be at least 1.")
    jobs, slurm_settings = read_grid(grid)

    from dalab.runs.sweep import sweep

    table = sweep(jobs, out, workers, slurm_settings if slurm else None)
    if failed := int((table["status"] == "failed").sum()):
        raise DalabError(
            f"{failed} of {len(table)} runs failed: {out / 'results.csv'} gives the causes. The "
            "same command tries only those again."
        )
    print(f"The results are in {out / 'results.csv'}", file=sys.stderr)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _add_options(parser: argparse.ArgumentParser) -> None:
    """A flag for every option. Values stay text here: `check_options` is the one judge of them."""
    group = parser.add_argument_group("options of the run (those left out come from the recipe)")
    for name, field in Options.model_fields.items():
        flag: dict[str, Any] = {"dest": name, "default": argparse.SUPPRESS}
        if "bool" in str(field.annotation):
            group.add_argument(
                _flag(name), nargs="?", const=True, metavar="BOOL", help=field.description, **flag
            )
            group.add_argument(
                _flag(f"no_{name}"), action="store_false", help=argparse.SUPPRESS, **flag
            )
        else:
            group.add_argument(_flag(name), metavar="VALUE", help=field.description, **flag)


def parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """The main parser, and each command's."""
    parser = argparse.ArgumentParser("dalab", description="Learn, run and analyse MCC and UAN.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(action: Any, summary: str) -> Any:
        name = action.__name__.lstrip("_")
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(action=action)
        return sub.add_argument

    add = command(_run, "execute the course, or some notebooks, through papermill")
    add("notebooks", nargs="*", metavar="NOTEBOOK", help="such as 02, experiment, or a path")
    add(
        "-p",
        dest="parameters",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="set a parameter in each notebook that declares it",
    )
    add("--out", type=Path, default=Path("dalab-out"), help="a folder for the executed notebooks")
    add("--device", help="where every notebook trains, such as cpu or cuda:1")

    add = command(_init, "copy the notebooks into a folder of your own")
    add("folder", type=Path)
    add("--student", action="store_true", help="leave out the solutions and the outputs")

    add = command(_train, "train one method on one task; the same command resumes a killed run")
    for side in ("source", "target"):
        add(
            f"--{side}",
            nargs="+",
            action="extend",
            required=True,
            metavar="DOMAIN",
            help="such as office31/amazon, a folder, or a .txt or .csv list",
        )
        add(f"--{side}-classes", metavar="A,B,...", help=f"keep only these classes in the {side}")
    add("--setting", help="cut a standard split: closed, partial, open or universal")
    add("--ignore-target-labels", action="store_true", help="read the target as unlabelled")
    add("--checked", metavar="LIST", help="target images that you have labelled, to train on")
    add("--out", type=Path, required=True, help="a new or empty folder for the run")
    _add_options(commands.choices["train"])

    add = command(_predict, "label new images with a saved run")
    add("run", type=Path, help="a run folder")
    add("images", nargs="+", help="images, folders, or .txt or .csv lists")
    add("--out", type=Path, required=True, help="the CSV file to write")
    add("--overwrite", action="store_true", help="replace that file if it exists")

    add = command(_audit, "draw a sample of the target to label, or score a run on labels")
    add("run", type=Path, help="a run folder")
    add("labels", nargs="*", help="a filled-in audit.csv, or any labelled list or folder")
    add("--baseline", type=Path, metavar="RUN", help="another run, to measure the gain over")
    add("--sample", type=int, metavar="N", help="how many images to draw (default: 50)")
    add("--out", type=Path, metavar="DIR", help="a folder for audit.csv and its contact sheet")

    add = command(_sweep, "run a grid of tasks, methods, options and seeds; skips finished runs")
    add("grid", type=Path, help="a YAML file")
    add("--out", type=Path, required=True, help="a folder for the runs and results.csv")
    add("--workers", type=int, help="processes on this machine (default: one, or one for each GPU)")
    add("--slurm", action="store_true", help="submit the runs to Slurm")
    return parser, commands.choices


def parse(words: list[str]) -> dict[str, Any]:
    parser, commands = parsers()
    if words and not words[0].startswith("-"):
        if words[0] not in commands:
            raise unknown("command", words[0], commands)
        flags = commands[words[0]]._option_string_actions
        for word in words[1:]:
            if word.startswith("--") and word.partition("=")[0] not in flags:
                raise unknown("option", word, flags)
    return vars(parser.parse_args(words))


def main(words: list[str] | None = None) -> None:
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"  # type: ignore[assignment]
    try:
        arguments = parse(sys.argv[1:] if words is None else words)
        arguments.pop("action")(**arguments)
    except (DalabError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
