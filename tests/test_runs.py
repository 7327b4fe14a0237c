"""Run folders: they load whole, predict alone, survive a kill, and overwrite nothing."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUICK, blobs, command, kill_when, same_weights, tiny_backbone

import dalab
from dalab import analysis
from dalab.cli import main
from dalab.engine import runtime
from dalab.errors import DalabError, DalabWarning
from dalab.runs.folders import reserved

FIXTURES = Path(__file__).parent / "fixtures"


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.glob("[!.]*")}


def test_a_run_loads_whole(run, tmp_path):
    loaded = dalab.load_run(run.save(tmp_path / "run"))
    assert (loaded.config, loaded.diagnostics) == (run.config, run.diagnostics)
    assert loaded.metrics == run.metrics == json.loads((tmp_path / "run/metrics.json").read_text())
    pd.testing.assert_frame_equal(loaded.outputs, run.outputs, check_exact=True)
    pd.testing.assert_frame_equal(loaded.history, run.history, check_exact=True)
    assert same_weights(loaded, run)


@pytest.mark.parametrize(
    "name",
    ["arrays_rejecting"]
    + [f"{kind}{end}" for kind in ("frozen", "cnn", "points") for end in ("", "_rejecting")],
)
def test_a_run_of_the_first_format_opens_whole_and_predicts_as_it_did(name, tmp_path, request):
    folder, targets = FIXTURES / "format_1" / name, np.load(FIXTURES / "format_1/targets.npz")
    if "frozen" in name:
        request.getfixturevalue("resnet18")
    recorded = pd.read_csv(folder / "predictions.csv", dtype={"prediction": str})
    x = targets["moons" if "points" in name else "digits"][: len(recorded)]
    x = np.load(FIXTURES / "format_1/arrays.npy") if "arrays" in name else x

    run = dalab.load_run(dalab.load_run(folder).save(tmp_path / "saved again"))
    assert run.metrics == json.loads((folder / "metrics.json").read_text())
    assert run.diagnostics == json.loads((folder / "diagnostics.json").read_text())
    assert len(run.history) == run.options.steps and len(analysis.summary(run)) > 5
    again = run.analyse(x)
    assert again["prediction"].tolist() == recorded["prediction"].tolist()
    assert again["rejected"].any() == ("rejecting" in name)
    for column in ("confidence", "weight", "familiarity"):
        np.testing.assert_allclose(again[column], run.target[column], atol=2e-3)
    if name in ("frozen", "cnn"):
        with pytest.warns(DalabWarning, match="never gives them: 4, 5"):
            run.predict(x[:3])


@pytest.mark.parametrize("method", ["mcc+uan", "auto"])
@pytest.mark.parametrize("kind", ["cnn", "frozen", "finetuned"])
def test_a_moved_run_gives_the_training_time_answers(
    folders, tmp_path, monkeypatch, kind, method, request
):
    options = (
        {}
        if kind == "cnn"
        else {
            "backbone": request.getfixturevalue("resnet18"),
            "image_size": 72,
            "finetune": kind == "finetuned",
        }
    )
    run = dalab.train(
        dalab.load_task(*folders), method, steps=4, batch_size=4, out=tmp_path / "run", **options
    )
    moved, new = (tmp_path / "run").rename(tmp_path / "moved"), folders[1].rename(tmp_path / "new")
    shutil.rmtree(folders[0])
    columns = ["prediction", "confidence", "rejected", "label"]
    monkeypatch.setenv("DALAB_CACHE", str(tmp_path / "empty cache"))
    loaded = dalab.load_run(moved)
    alone = loaded.predict(new / "bee/1.png")
    assert alone[columns[:3]].iloc[0].tolist() == run.predictions[columns[:3]].iloc[5].tolist()
    assert loaded.predict(new)[columns].equals(run.predictions[columns])
    main(
        [
            "predict",
            str(moved),
            str(new / "ant"),
            str(new / "bee/0.png"),
            "--out",
            str(tmp_path / "a.csv"),
        ]
    )
    assert (
        pd.read_csv(tmp_path / "a.csv")["prediction"].tolist()
        == run.predictions["prediction"][:5].tolist()
    )


@pytest.mark.parametrize("method", ["mcc+uan", "auto"])
def test_one_example_or_a_thousand(task, method):
    run = dalab.train(task, method, steps=30)
    x = np.concatenate(
        [np.stack(task.target.items), np.random.default_rng(0).normal(size=(1000, 48))]
    )
    together = run.analyse(x)
    assert together["prediction"][:180].tolist() == run.target["prediction"].tolist()
    for row in (0, 179, 700):
        alone = run.analyse(x[row : row + 1]).iloc[0]
        for column in ("prediction", "confidence", "weight", "familiarity"):
            assert alone[column] == together[column][row]
    with pytest.raises(DalabError, match="reads 48 features, but was given 3"):
        run.predict(np.zeros((1, 3)))


def test_an_own_backbone_has_to_be_passed_again(folders, tmp_path):
    run = dalab.train(
        dalab.load_task(*folders), backbone=tiny_backbone(), **QUICK, out=tmp_path / "run"
    )
    with pytest.raises(DalabError, match="pass it again"):
        dalab.load_run(tmp_path / "run")
    with pytest.raises(DalabError, match="not those"):
        dalab.load_run(tmp_path / "run", backbone=tiny_backbone(seed=1))
    assert (
        dalab.load_run(tmp_path / "run", tiny_backbone())
        .predict(folders[1])
        .equals(run.predictions)
    )


def test_nothing_is_overwritten(run, task, tmp_path):
    before = contents(run.save(tmp_path / "run"))
    other_data = dalab.Task.from_arrays(*blobs(range(6), [0, 1, 2, 3, 6, 7], seed=1))
    for other, seed in ((task, 1), (other_data, 0)):
        with pytest.raises(DalabError, match="a different run"):
            dalab.train(other, "mcc+uan", steps=60, seed=seed, out=tmp_path / "run")
    with pytest.warns(DalabWarning, match="not trained again"):
        assert same_weights(dalab.train(task, "mcc+uan", steps=60, out=tmp_path / "run"), run)
    assert contents(tmp_path / "run") == before
    (tmp_path / "config.json").write_text("[1]")
    for taken, cause in (
        (tmp_path, "already holds config.json"),
        (tmp_path / "config.json", "is a file"),
    ):
        with pytest.raises(DalabError, match=cause):
            run.save(taken)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["config.json", "run"]


def test_an_edited_method_is_another_run(task, tmp_path):
    def entropy(power=1):
        class Entropy(dalab.Method):
            weight = 0.1

            def term(self, Z):
                return dalab.losses.entropy(Z.softmax(dim=1)).pow(power).mean()

            def loss(self, batch):
                return self.weight * self.term(batch.target_logits)

        return Entropy

    first = dalab.train(task, entropy()(), **QUICK, out=tmp_path)
    assert first.config["hyperparameters"] == {"Entropy": {"weight": 0.1}}
    with pytest.warns(DalabWarning, match="not trained again"):
        dalab.train(task, entropy()(), **QUICK, out=tmp_path)
    heavier = entropy()
    heavier.weight = 0.2
    for edited in (heavier(), entropy()(weight=0.2), entropy(power=2)()):
        with pytest.raises(DalabError, match="a different run"):
            dalab.train(task, edited, **QUICK, out=tmp_path)


def test_a_reopened_run_shares_its_row_with_the_other_seeds(task, tmp_path):
    dalab.train(task, "mcc", **QUICK, out=tmp_path)
    spelt_out = QUICK | {"temperature": 2.5}
    with pytest.warns(DalabWarning, match="not trained again"):
        reopened = dalab.train(task, "mcc", **spelt_out, out=tmp_path)
    runs = [reopened, dalab.train(task, "mcc", **spelt_out, seed=1)]
    assert list(dalab.summarise(dalab.lesson.table({"mcc": runs})).index) == ["mcc"]


def test_a_save_writes_or_refuses(task, tmp_path, monkeypatch):
    dalab.train(task, "mcc", **QUICK, out=tmp_path).save(tmp_path)
    monkeypatch.setattr(dalab.losses, "entropy_weights", torch.exp)  # an edit that no id sees
    with pytest.raises(DalabError, match="a different run"):
        dalab.train(task, "mcc", **QUICK).save(tmp_path)


def test_another_machine_or_another_spelling_of_the_paths_is_the_same_run(
    folders, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    runs = []
    for paths, precision in ((("source", "target"), "bfloat16"), (folders, "float32")):
        monkeypatch.setattr(runtime, "fastest_precision", lambda _, chosen=precision: chosen)
        runs.append(dalab.train(dalab.load_task(*paths), "mcc", **QUICK, out="run"))
    assert same_weights(*runs) and runs[1].options.precision == "bfloat16"


def test_a_colleague_can_read_every_file(run, tmp_path):
    assert len({file.stat().st_mode for file in run.save(tmp_path).glob("[!.]*")}) == 1


def test_predictions_come_back_in_the_form_that_the_data_went_in():
    rng = np.random.default_rng(0)
    y, names = np.arange(300) % 3, [f"column {k}" for k in range(40)]
    x = (rng.normal(size=(300, 40)) + 5 * np.eye(40)[y]) * 10.0 ** rng.uniform(-2, 3, 40)
    table = pd.DataFrame(x, columns=names)
    run = dalab.train(
        dalab.Task.from_arrays(table[:200], y[:200], table[200:][names[::-1]]), steps=60
    )
    said = run.predict(table[200:][names[::-1]])["prediction"]
    assert run.config["constants"]["regime"] == "table" and (said == y[200:]).mean() > 0.9
    assert dalab.metrics.evaluate(y[200:], said.astype(str), run.classes)["accuracy"] > 0.9
    with pytest.raises(DalabError, match="Pass classes"):
        dalab.metrics.evaluate(y[200:], said.astype(str))


@pytest.mark.parametrize("file", ["config.json", "model.safetensors", "outputs.parquet"])
def test_a_damaged_folder_is_refused(run, tmp_path, file):
    (run.save(tmp_path) / file).write_bytes(b"{")
    with pytest.raises(DalabError, match="not a complete run folder"):
        dalab.load_run(tmp_path)


def test_a_later_format_is_refused(run, tmp_path):
    (run.save(tmp_path) / "config.json").write_text(json.dumps(run.config | {"format": 99}))
    with pytest.raises(DalabError, match="later dalab"):
        dalab.load_run(tmp_path)


def test_a_diverging_run_names_its_step_and_frees_the_folder(task, tmp_path):
    with pytest.raises(DalabError, match=r"diverged at step \d+"):
        dalab.train(task, "dann", lr=1e12, out=tmp_path)
    assert contents(tmp_path) == {}
    assert dalab.train(task, "dann", **QUICK, out=tmp_path).logits().isfinite().all()


def test_a_passing_fault_costs_no_checkpoint(tmp_path):
    with pytest.raises(DalabError, match="no network"), reserved(tmp_path, "a run"):
        (tmp_path / "checkpoint.safetensors").write_bytes(b"hours of work")
        raise DalabError("no network")
    assert contents(tmp_path).keys() == {"checkpoint.safetensors", "unfinished.json"}


@pytest.mark.slow
def test_a_killed_run_resumes_and_ends_the_same(folders, tmp_path, monkeypatch):
    options = {
        "method": "mcc+uan",
        "steps": 120,
        "batch_size": 8,
        "dropout": 0.2,
        "observations": 4,
        "device": "cpu",
    }
    out = tmp_path / "run"
    words = ["train", f"--source={folders[0]}", f"--target={folders[1]}", f"--out={out}"]
    words += [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    # A checkpoint after every step, so that the kill is likely to land in the middle of one.
    script = f"""
from dalab import cli
from dalab.engine import checkpoints
checkpoints.INTERVAL, checkpoints.MOST_TIME_SAVING = 0, 1e9
cli.main({words})"""

    def half_way():
        from safetensors.torch import load

        file = out / "checkpoint.safetensors"
        return file.exists() and load(file.read_bytes())["step"] >= 65

    kill_when(half_way, [sys.executable, "-c", script])
    with pytest.raises(DalabError, match="unfinished"):
        dalab.load_run(out)
    with pytest.raises(DalabError, match="a different run"):
        dalab.train(dalab.load_task(*folders), out=out)

    unbroken, stepped, step = (
        dalab.train(dalab.load_task(*folders), **options),
        [],
        torch.optim.SGD.step,
    )
    monkeypatch.setattr(torch.optim.SGD, "step", lambda self: stepped.append(step(self)))
    main(words)
    resumed = dalab.load_run(out)
    assert 0 < len(stepped) <= 55 and same_weights(resumed, unbroken)
    pd.testing.assert_frame_equal(resumed.history, unbroken.history, check_exact=True)
    assert not list(out.glob("*checkpoint*")) + list(out.glob(".*.partial"))


@pytest.mark.slow
def test_two_runs_at_once(folders, tmp_path, cold_cache):
    words = command(
        "train",
        "--source",
        folders[0],
        "--target",
        folders[1],
        "--out",
        tmp_path / "run",
        "--steps",
        20,
    )
    processes = [subprocess.Popen(words, stdout=subprocess.PIPE) for _ in range(2)]
    printed = [json.loads(process.communicate()[0]) for process in processes]
    assert printed == [dalab.load_run(tmp_path / "run").metrics] * 2
