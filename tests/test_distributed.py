"""Two real processes on loopback. Run as a script, this file is what each of them does."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import assemble, blobs

import dalab
from dalab.engine.runtime import process_group
from dalab.runs.plan import plan

pytestmark = pytest.mark.slow

# No BatchNorm, dropout or noise, so that splitting a batch should change nothing.
OPTIONS = {"head": "linear", "lr": 0.002}
OPTIONS |= {"steps": 40, "batch_size": 16, "dropout": 0, "device": "cpu", "precision": "float32"}


def record():
    """Each step's loss, the gradients of the last, and the weights after it."""
    task = dalab.Task.from_arrays(*blobs(range(6), [0, 1, 2, 6]))
    planned = plan(task, "mcc+uan", **OPTIONS)
    quiet = planned.options.model_copy(update={"d_prime_noise": 0, "discriminator_dropout": 0})
    assembly = assemble(replace(planned, options=quiet))
    state, gradients = assembly.state, {}

    def keep_gradients(*_):
        gradients.update({name: p.grad.clone() for name, p in state.objective.named_parameters()})

    state.optimizer.register_step_pre_hook(keep_gradients)
    assembly.train()
    return {
        "history": state.history,
        "gradients": gradients,
        "weights": state.objective.state_dict(),
    }


def torchrun(*words):
    launch = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    return subprocess.run(
        [sys.executable, *launch, *map(str, words)], capture_output=True, text=True, timeout=240
    )


def test_two_processes_match_one(tmp_path):
    done = torchrun(__file__, tmp_path)
    assert done.returncode == 0, done.stderr
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first["weights"], second["weights"], atol=0, rtol=0)
    torch.testing.assert_close(first, record(), atol=1e-4, rtol=1e-3)


def test_the_command_under_torchrun(folders, tmp_path):
    words = [
        "--source",
        folders[0],
        "--target",
        folders[1],
        "--out",
        tmp_path / "run",
        "--method",
        "uan",
    ]
    done = torchrun(
        "-m",
        "dalab",
        "train",
        *words,
        "--steps",
        10,
        "--batch-size",
        8,
        "--device",
        "cpu",
        "--no-joint-forward",
    )
    assert done.returncode == 0, done.stderr
    run = dalab.load_run(tmp_path / "run")
    assert run.config["world_size"] == 2 and json.loads(done.stdout) == run.metrics  # printed once


if __name__ == "__main__":
    with process_group("cpu"):
        torch.save(record(), Path(sys.argv[1], f"{torch.distributed.get_rank()}.pt"))
