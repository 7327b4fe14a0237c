"""The GPU path. `make gpu-check` runs these; without a GPU they skip."""

import pytest
import torch
from helpers import QUICK, assemble, blobs

import dalab
from dalab.runs.plan import plan

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("precision", ["auto", "float16", "float32"])
def test_training_on_the_gpu_and_predicting_on_the_cpu(precision, tmp_path, monkeypatch):
    run = dalab.train(dalab.load_task(), "mcc", precision=precision, out=tmp_path)
    assert run.options.device.startswith("cuda") and run.metrics["accuracy"] > 0.75
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    again = dalab.load_run(tmp_path).predict("digits/mnist")
    assert (again["prediction"] == run.predictions["prediction"]).mean() > 0.995


@pytest.mark.parametrize("images", [False, True])
def test_a_step_never_waits_for_the_device(folders, images):
    task = (
        dalab.load_task(*folders) if images else dalab.Task.from_arrays(*blobs(range(4), range(4)))
    )
    assembly = assemble(plan(task, "mcc+uan", **QUICK, augment="crop" if images else "none"))
    try:
        assembly.train(lambda: torch.cuda.set_sync_debug_mode("error"))  # from the second step on
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert assembly.state.step == QUICK["steps"]


def test_compiled_training_follows_eager_training(folders):
    task = dalab.load_task(*folders)
    eager, compiled = (
        dalab.train(task, "mcc+uan", **QUICK, precision="float32", compile=c) for c in (False, True)
    )
    assert compiled.history["loss"].tolist() == pytest.approx(
        eager.history["loss"].tolist(), rel=0.05
    )
