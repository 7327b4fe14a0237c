"""Shared, busy and broken machines."""

import errno
import math
import os
from pathlib import Path

import pytest
import torch
from helpers import QUICK, picture, same_weights, tiny_backbone
from numpy.random import default_rng

import dalab
from dalab import lesson
from dalab.data import storage
from dalab.engine import cpu, features, runtime
from dalab.engine.cpu import QuickDropout
from dalab.errors import DalabError, DalabWarning
from dalab.runs import train as training
from dalab.runs.plan import plan


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def work(folders):
    """One of everything that is cached."""
    moons = dalab.load_task("moons/upright", "moons/rotated")
    images = dalab.load_task(*folders)
    return lesson.train(moons, "mcc", **QUICK), dalab.train(images, backbone=tiny_backbone())


@pytest.fixture
def own_cache(folders, cold_cache, tmp_path, monkeypatch):
    """A student's, beside a teacher's that is filled and then read-only."""
    work(folders)
    monkeypatch.setattr(storage, "user_cache_path", lambda name: tmp_path / "own")
    # Permissions do not bind root, which tests often run as.
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path) != cold_cache)
    return tmp_path / "own"


def test_a_read_only_cache_is_read_and_what_it_lacks_goes_to_ones_own(
    folders, cold_cache, own_cache, monkeypatch
):
    shared, decoded, read = files(cold_cache), [], features.read_images
    monkeypatch.setattr(features, "read_images", lambda x, *a: decoded.extend(x) or read(x, *a))
    work(folders)
    assert decoded == [] and not own_cache.exists()

    picture("bee", default_rng(5)).save(new := folders[1] / "bee/new.png")
    for _ in range(2):
        work(folders)
    assert decoded == [new] and files(cold_cache) == shared


def test_damaged_data_and_lesson_runs_are_made_again(folders, cold_cache):
    first = work(folders)[0]
    for file in [*cold_cache.glob("moons/*"), *cold_cache.glob("lessons/*/model.safetensors")]:
        file.write_bytes(file.read_bytes()[:100])
    assert same_weights(work(folders)[0], first)
    assert min(len(content) for content in files(cold_cache / "moons").values()) > 100


def test_a_full_disk_is_named(cold_cache, monkeypatch):
    def full(*given, **named):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("numpy.savez", full)
    with pytest.raises(DalabError, match=r"cache.moons.*No space left.*DALAB_CACHE"):
        dalab.load_task("moons/upright", "moons/rotated")


def test_only_small_models_keep_to_one_thread(task, folders):
    before, seen = torch.get_num_threads(), set()
    torch.set_num_threads(2)
    try:
        dalab.train(task, "mcc", **QUICK, observer=lambda run: seen.add(torch.get_num_threads()))
        assert seen == {1} and torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
    images = dalab.load_task(*folders)
    assert plan(images, "mcc").is_small and plan(images, backbone="resnet50").is_small
    assert not plan(images, "mcc", backbone="resnet50", finetune=True).is_small
    assert not plan(task, "mcc", batch_size=4096).is_small


def test_a_lesson_keeps_its_other_threads_for_a_backbone(folders, monkeypatch):
    before, seen = torch.get_num_threads(), set()
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3))
    monkeypatch.setattr(features, "centre_crop", noting(features.centre_crop, seen))
    monkeypatch.setattr(cpu, "_spare_threads", 1)
    torch.set_num_threads(2)
    try:
        cpu.keep_to_one_thread()
        cpu.keep_to_one_thread()  # the cell is run again
        dalab.train(dalab.load_task(*folders), "mcc", **QUICK, backbone=backbone)
        assert seen == {2} and torch.get_num_threads() == 1
    finally:
        torch.set_num_threads(before)


def noting(function, seen):
    return lambda *given: seen.add(torch.get_num_threads()) or function(*given)


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_quick_dropout_is_dropout(p):
    torch.manual_seed(0)
    x, layer = torch.ones(4001, 7, requires_grad=True), QuickDropout(p)
    out = layer(x)
    out.sum().backward()
    assert out.unique().tolist() == pytest.approx([0, 1 / (1 - p)]) and torch.equal(x.grad, out)
    dropped = (out == 0).float()
    assert dropped.mean(dim=0).tolist() == pytest.approx([p] * 7, abs=0.03)
    assert (torch.corrcoef(dropped.T) - torch.eye(7)).abs().max() < 4 / math.sqrt(4001)
    assert torch.equal(layer.eval()(x), x)


def test_a_gpu_that_cannot_compute_is_passed_over(monkeypatch):
    def too_old(*given, **named):
        raise RuntimeError("The NVIDIA driver on your system is too old\nPlease update")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch, "ones", too_old)
    monkeypatch.setattr(runtime, "_gpu_works", runtime._gpu_works.__wrapped__)
    with pytest.warns(DalabWarning, match="driver on your system is too old$"):
        assert runtime.choose_device().type == "cpu"
        with pytest.raises(DalabError, match="not available here"):
            runtime.choose_device("cuda")


@pytest.mark.parametrize(("device", "channels_last"), [("cpu", True), ("mps", False)])
def test_a_mac_keeps_its_channels_first(device, channels_last, monkeypatch):
    here, layer = runtime.Runtime("cpu"), torch.nn.Conv2d(3, 4, 3)
    network = torch.nn.Sequential(layer)
    monkeypatch.setattr(network, "to", lambda device: None)
    here.device = torch.device(device)
    here.place(network)
    assert layer.weight.is_contiguous(memory_format=torch.channels_last) == channels_last


@pytest.mark.slow
def test_the_tenth_compiled_configuration_is_still_compiled(task, monkeypatch):
    graphs, compile = [], torch.compile

    def counting(module, **_):
        return compile(module, dynamic=False, backend=lambda graph, _: graphs.append(1) or graph)

    monkeypatch.setattr(torch, "compile", counting)
    for size in range(4, 14):
        graphs.clear()
        training.train(task, "source_only", steps=1, batch_size=size, compile=True, device="cpu")
        assert graphs
