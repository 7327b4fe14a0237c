"""The feature cache is never stale and never does its work twice."""

import os
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from helpers import QUICK, kill_when, picture, same_weights, tiny_backbone, write_domain

import dalab
from dalab.engine import features


@pytest.fixture
def decoded(monkeypatch, cold_cache):
    """The images that were read in order to compute features."""
    seen, read = [], features.read_images
    monkeypatch.setattr(
        features, "read_images", lambda items, *a: seen.extend(items) or read(items, *a)
    )
    return seen


def train(folders, seed=0, **options):
    return dalab.train(dalab.load_task(*folders), backbone=tiny_backbone(seed), **QUICK, **options)


def test_only_new_content_is_computed(folders, decoded):
    source, target = folders
    first = train(folders)
    assert len(decoded) == 24
    decoded.clear()
    moved = source.rename(source.with_name("moved"))
    assert same_weights(train((moved, target)), first) and decoded == []

    replaced, added = target / "ant/0.png", target / "bee/new.png"
    stamp = replaced.stat()
    for seed, file in enumerate((replaced, added), start=5):
        picture("bee", np.random.default_rng(seed)).save(file)
    os.utime(replaced, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    train((moved, target))
    assert sorted(decoded) == [replaced, added]


def test_other_weights_or_another_size_are_another_cache(folders, decoded):
    for options in ({}, {"seed": 1}, {"image_size": 16}):
        train(folders, **options)
    assert len(decoded) == 3 * 24


def test_a_backbone_with_the_same_weights_and_another_forward_gets_its_own_features(folders):
    def backbone(flipped):
        class Network(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = tiny_backbone()

            def forward(self, x):
                return self.layers(x.flip(3) if flipped else x)

        return Network()

    task = dalab.load_task(*folders)
    plain, flipped, again = (dalab.train(task, backbone=backbone(f), **QUICK) for f in (0, 1, 0))
    assert torch.equal(plain.logits(), again.logits())
    assert not torch.equal(plain.logits(), flipped.logits())


@pytest.mark.parametrize("options", [{}, {"backbone": tiny_backbone()}])
def test_an_image_that_changes_after_loading_is_not_taken_for_the_old_one(
    folders, cold_cache, options
):
    task = dalab.load_task(*folders)
    picture("cat", np.random.default_rng(9)).save(folders[0] / "ant/0.png")
    with pytest.raises(dalab.DalabError, match=r"0\.png"):
        dalab.train(task, **options, **QUICK)
    assert cached(cold_cache) == 0


def test_a_damaged_cache_is_rebuilt(folders, cold_cache):
    first = train(folders)
    (file,) = cold_cache.glob("features/*.sqlite")
    file.write_bytes(file.read_bytes()[:5000])
    assert same_weights(train(folders), first)


def test_a_timm_module_that_gives_feature_maps(folders):
    import timm

    module = timm.create_model("resnet10t", features_only=True)
    run = dalab.train(
        dalab.load_task(*folders), "source_only", backbone=module, steps=2, batch_size=4
    )
    assert run.predictor.model.bottleneck[1].in_features == 512


def cached(cache):
    for file in cache.glob("features/*.sqlite"):
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(file)) as database:
            return database.execute("SELECT count(*) FROM features").fetchone()[0]
    return 0


@pytest.mark.slow
def test_extraction_resumes_after_a_kill(tmp_path, cold_cache, decoded, monkeypatch):
    folders = [
        write_domain(tmp_path / name, "ab", n=60, seed=seed) for seed, name in enumerate("st")
    ]
    script = f"""
import sys, time, dalab
sys.path.insert(0, {str(Path(__file__).parent)!r})
from helpers import tiny_backbone
from dalab.engine import features
read = features.read_images
features.read_images = lambda *given: time.sleep(0.5) or read(*given)
dalab.train(dalab.load_task(*{list(map(str, folders))}), backbone=tiny_backbone(), device="cpu")"""
    kill_when(lambda: cached(cold_cache), [sys.executable, "-c", script])
    done = cached(cold_cache)
    resumed = train(folders, device="cpu")
    assert 0 < done < 240 and len(decoded) == 240 - done
    monkeypatch.setenv("DALAB_CACHE", str(tmp_path / "another"))
    assert same_weights(train(folders, device="cpu"), resumed)


@pytest.fixture
def plain_resnet18(resnet18, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)  # the weights are here
    return timm.create_model(resnet18, pretrained=True, num_classes=0).eval()


def test_features_equal_those_of_plain_timm(resnet18, plain_resnet18, tmp_path):
    from PIL import Image

    from dalab.data.images import digests
    from dalab.engine.features import load_inputs
    from dalab.engine.runtime import Runtime

    files = sorted(write_domain(tmp_path, "ab", n=1, side=300).rglob("*.png"))
    options = dalab.Options(backbone=resnet18, finetune=False, image_size=224)
    ours = load_inputs(files, digests(files), options, None, Runtime("cpu", "float32"))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(plain_resnet18))
    with torch.no_grad():
        theirs = plain_resnet18(torch.stack([transform(Image.open(file)) for file in files]))
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


def test_a_torchvision_model_loses_its_classifier_and_is_left_unchanged(folders, tmp_path):
    module = torchvision.models.resnet18()
    before = module.conv1.weight.clone()
    run = dalab.train(
        dalab.load_task(*folders), "mcc", backbone=module, steps=2, batch_size=4, lr=1e-3
    )
    assert run.options.finetune  # it has never been trained, so freezing it would be useless
    assert run.predictor.model.bottleneck[1].in_features == 512
    assert torch.equal(module.conv1.weight, before) and module.fc.out_features == 1000
    assert same_weights(dalab.load_run(run.save(tmp_path / "run"), backbone=module), run)


def test_fine_tuning_moves_a_pretrained_backbone_and_lowers_the_loss(
    resnet18, plain_resnet18, folders
):
    options = {"steps": 12, "batch_size": 6, "image_size": 32, "augment": "none"}
    run = dalab.train(dalab.load_task(*folders), "mcc", backbone=resnet18, finetune=True, **options)
    pretrained = plain_resnet18.conv1.weight
    moved = (
        run.predictor.model.backbone.network.conv1.weight.cpu() - pretrained
    ).norm() / pretrained.norm()
    assert 1e-4 < moved < 0.2
    assert run.history["cross_entropy"].iloc[-1] < 0.7 * run.history["cross_entropy"].iloc[0]
