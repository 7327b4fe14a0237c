import sys

import pandas as pd
import pytest

import dalab
from dalab.cli import main
from dalab.errors import DalabError
from dalab.runs.grid import read_grid

GRID = """
tasks:
  - {source: moons/upright, target: moons/rotated}
methods: [source_only, uan]
seeds: [0, 1]
options:
  steps: 10
"""


def sweep(tmp_path, text, *flags):
    (tmp_path / "grid.yaml").write_text(text)
    main(["sweep", str(tmp_path / "grid.yaml"), "--out", str(tmp_path / "out"), *flags])
    return pd.read_csv(tmp_path / "out/results.csv")


def test_a_sweep_agrees_with_compare_and_skips_finished_runs(tmp_path):
    table = sweep(tmp_path, GRID)
    compared = dalab.compare(
        dalab.load_task("moons/upright", "moons/rotated"), ["source_only", "uan"], [0, 1], steps=10
    )
    columns = ["variant", "seed", "threshold", "accuracy"]
    ours, theirs = (t[columns].sort_values(columns, ignore_index=True) for t in (table, compared))
    pd.testing.assert_frame_equal(ours, theirs)
    assert set(table["variant"]) == {"source_only", "uan", "source_only, threshold=auto"}
    stamps = {file: file.stat().st_mtime_ns for file in tmp_path.glob("out/runs/*/*.json")}
    assert len(sweep(tmp_path, GRID.replace("[0, 1]", "[0, 1, 2]"))) == 9
    assert len(stamps) == 18 and stamps == {file: file.stat().st_mtime_ns for file in stamps}


@pytest.mark.parametrize("flags", [[], pytest.param(["--workers", "2"], marks=pytest.mark.slow)])
def test_a_failed_run_is_reported_and_the_rest_finish(tmp_path, flags):
    with pytest.raises(SystemExit, match="6 of 12 runs failed"):
        sweep(tmp_path, GRID + "  lr: [1e20, 0.01]\n", *flags)
    table = pd.read_csv(tmp_path / "out/results.csv").set_index("status")
    assert table.loc["failed", "error"].str.contains("diverged").all()
    assert table.loc["done", "accuracy"].notna().all() and set(table.loc["done", "lr"]) == {0.01}


@pytest.mark.slow
def test_a_worker_that_dies_costs_only_its_own_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "import os, dalab\nclass Dies(dalab.Method):\n    def loss(self, batch): os._exit(9)\n"
    (tmp_path / "fatal.py").write_text(code)
    grid = GRID.replace("[0, 1]", "0").replace("source_only", "'fatal:Dies'")
    with pytest.raises(SystemExit, match="1 of 2 runs failed"):
        sweep(tmp_path, grid, "--workers", "2")
    table = pd.read_csv(tmp_path / "out/results.csv")
    assert table["status"].tolist() == ["failed", "done"] and "died" in table["error"][0]


def test_a_folder_that_is_no_sweep_is_left_alone(tmp_path):
    (tmp_path / "out/runs").mkdir(parents=True)
    (tmp_path / "out/results.csv").write_text("mine")
    with pytest.raises(SystemExit, match="is no sweep"):
        sweep(tmp_path, GRID)
    assert (tmp_path / "out/results.csv").read_text() == "mine"


@pytest.mark.slow
def test_the_slurm_path_through_submitits_local_executor(tmp_path, monkeypatch):
    import submitit

    asked, auto = [], submitit.AutoExecutor
    monkeypatch.setattr(
        submitit,
        "AutoExecutor",
        lambda folder, cluster: asked.append(cluster) or auto(folder, "local"),
    )
    monkeypatch.setattr("dalab.runs.sweep.MAX_ARRAY", 1)  # so the two runs must share a job
    grid = GRID.replace("[0, 1]", "[3, 4]").replace("source_only, ", "")
    table = sweep(tmp_path, grid + "slurm: {timeout_min: 5}", "--slurm")
    assert asked == ["slurm"] and table["status"].tolist() == ["done", "done"]
    assert table["seed"].tolist() == [3, 4]
    assert len(list(tmp_path.glob("out/logs/*_result.pkl"))) == 2  # that job, and the extraction


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GRID.replace("methods", "method"), "Did you mean 'methods'"),
        (GRID.replace("steps", "step"), "Did you mean 'steps'"),
        (GRID.replace("target:", "traget:"), "Did you mean 'target'"),
        (GRID + "seeds: 3", "twice"),
        (GRID + "\tlr: 1", "not valid YAML"),
        (GRID.replace("[0, 1]", "[]"), "0 runs"),
        (GRID + f"  lr: {list(range(1, 400))}\n  mu: {list(range(400))}", "at most 100,000"),
        ("", "Expected lines"),
        (GRID + "  mu: 2", "mu does nothing for these methods"),
        (GRID.replace("rotated}", "rotated, ignore_target_labels: maybe}"), "cannot be 'maybe'"),
    ],
)
def test_a_bad_grid_is_refused(tmp_path, text, cause):
    (tmp_path / "grid.yaml").write_text(text)
    with pytest.raises(DalabError, match=cause):
        read_grid(tmp_path / "grid.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_grid_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "clean.yaml").write_text(GRID)
    (tmp_path / "saved.yaml").write_text(GRID, encoding, newline="\r\n")
    assert read_grid(tmp_path / "saved.yaml") == read_grid(tmp_path / "clean.yaml")


def test_summarise_averages_tasks_first_and_then_spreads_over_seeds():
    rows = pd.DataFrame({"method": "a", "seed": [0, 0, 1, 1], "accuracy": [0.2, 0.8, 0.5, 0.9]})
    assert dalab.summarise(rows).loc["a", "accuracy"] == "60.0 ± 14.1"


def test_switches_in_a_grid_are_typed(tmp_path):
    text = GRID.replace("rotated}", "rotated, ignore_target_labels: on}")
    (tmp_path / "grid.yaml").write_text(
        text + "slurm: {slurm_use_srun: false, slurm_time: 1:30:00}"
    )
    jobs, slurm = read_grid(tmp_path / "grid.yaml")
    assert jobs[0].task["ignore_target_labels"] is True
    assert slurm == {"slurm_use_srun": False, "slurm_time": "1:30:00"}


def test_a_users_method_is_swept_beside_named_variants(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_methods.py").write_text(
        """import dalab

class Spread(dalab.Method):
    weight = 0.1

    def loss(self, batch):
        return self.weight * batch.target_logits.square().mean()
"""
    )
    table = sweep(
        tmp_path,
        """
tasks: {source: moons/upright, target: moons/rotated}
methods:
  - source_only
  - my_methods:Spread(weight=1e+0)
  - mcc+my_methods:Spread
  - hot: {method: mcc, temperature: 5}
options: {steps: 5, mu: [1, 2]}
""",
    )
    assert sorted(dalab.summarise(table).index) == [
        *("hot, mu=1", "hot, mu=2"),
        *("mcc+my_methods:Spread, mu=1", "mcc+my_methods:Spread, mu=2"),
        *("my_methods:Spread(weight=1e+0), mu=1", "my_methods:Spread(weight=1e+0), mu=2"),
        "source_only",
    ]
    configs = [dalab.load_run(tmp_path / "out" / folder).config for folder in table["folder"]]
    weights = {config["hyperparameters"].get("Spread", {}).get("weight") for config in configs}
    assert weights == {None, 0.1, 1.0}


def test_runs_that_differ_in_more_than_the_seed_get_their_own_rows(task):
    class Gentle(dalab.methods.MCC):
        weight = 0.5

    methods = ["mcc", Gentle(), Gentle(weight=0.1)]
    table = dalab.compare(task, methods, seeds=[0, 1], steps=2)
    names = ["mcc", "test_sweep:Gentle(weight=0.5)", "test_sweep:Gentle(weight=0.1)"]
    assert list(dalab.summarise(table).index) == names

    longer = dalab.compare(task, "mcc", seeds=[0], steps=3)
    both = pd.concat([table[:2], longer])
    assert list(dalab.summarise(both, by="method").index) == ["mcc, steps=2", "mcc, steps=3"]
    assert list(dalab.summarise(both.drop(columns="options")).index) == ["mcc"]

    moons = dalab.compare(dalab.load_task("moons/upright", "moons/rotated"), "mcc", [0], steps=3)
    assert len(dalab.summarise(pd.concat([longer, moons]))) == 2
    assert len(dalab.summarise(pd.concat([longer, moons]), by="method")) == 1
