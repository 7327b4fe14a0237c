import subprocess
import sys

import pytest

import dalab
from dalab.cli import main, parse
from dalab.errors import DalabError

TRAIN = "train --source digits/printed --target digits/mnist --out run"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean 'train'"),
        (f"{TRAIN} --tempreature 2", "Did you mean '--temperature'"),
        (f"{TRAIN} --method mcc+uam", "Did you mean 'uan'"),
        (f"{TRAIN} --method mcc+mcc", "twice"),
        (f"{TRAIN} --setting partail", "Did you mean 'partial'"),
        (f"{TRAIN} --source digits/mnsit", "Did you mean 'digits/mnist'"),
        (f"{TRAIN} --target ofice31/webcam", "Did you mean 'office31/webcam'"),
        (f"{TRAIN} --source-classes 1,22", "Did you mean '2'"),
        (f"{TRAIN} --backbone resnet5O", "Did you mean 'resnet50'"),
        (f"{TRAIN} --recipe papre", "Did you mean 'paper'"),
        (f"{TRAIN} --recipe paper --method mcc+uan", "No paper gives a recipe"),
        (f"{TRAIN} --recipe paper", "Name a method"),
        (f"{TRAIN} --method auto+mcc", "adds to no other"),
        (f"{TRAIN} --method uan --mu 2", "mu does nothing for the method uan"),
        (f"{TRAIN} --method nowhere:Mine", "No module named 'nowhere'"),
        (f"{TRAIN} --method pathlib:Path", "not a subclass"),
        (f"{TRAIN} --unknown-share 0.2 --threshold 0", "one or the other"),
        (f"{TRAIN} --hidden-layers 2", "hidden_layers does nothing"),
        ("audit run", "Give labels to score"),
        (f"{TRAIN} --threshold atuo", "Did you mean 'auto'"),
        (f"{TRAIN} --threshold -3", "threshold cannot be"),
        (f"{TRAIN} --device cdua", "Did you mean 'cuda'"),
        (f"{TRAIN} --device cuda:99", "not available here.*cpu"),
        (f"{TRAIN} --steps 0", "steps cannot be '0'"),
        (f"{TRAIN} --lr nan", "lr cannot be"),
        (f"{TRAIN} --no-finetune", "cannot be frozen"),
        ("run experiment -p metod mcc", "Did you mean 'method'"),
        ("run experimnet", "Did you mean 'experiment'"),
        ("predict nowhere a.png --out a.csv", "not a complete run folder"),
        ("sweep nowhere.yaml --out a", "nowhere.yaml"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing_behind(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=message):
        main(words.split())
    assert not list(tmp_path.iterdir())


def test_a_misspelt_option_in_python(task):
    with pytest.raises(DalabError, match="Did you mean 'batch_size'"):
        dalab.train(task, batchsize=8)
    with pytest.raises(DalabError, match="Did you mean 'mcc'"):
        dalab.compare(task, ["source_only", "mmc"])


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--finetune", True),
        ("--finetune false", False),
        ("--no-finetune", False),
        ("--finetune auto", "auto"),
    ],
)
def test_switches(flag, value):
    assert dalab.Options(finetune=parse(f"{TRAIN} {flag}".split())["finetune"]).finetune == value


@pytest.mark.parametrize("words", ["--help", f"{TRAIN} --method mmc"])
def test_help_and_refusals_wait_for_no_heavy_import(words):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "dalab", *words.split()],
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pydantic" in imported and not imported & {"torch", "pandas", "numpy"}


def test_predict_keeps_an_existing_file(tmp_path):
    (tmp_path / "a.csv").write_text("mine")
    with pytest.raises(SystemExit, match="--overwrite"):
        main(["predict", "run", "a.png", "--out", str(tmp_path / "a.csv")])
    assert (tmp_path / "a.csv").read_text() == "mine"
