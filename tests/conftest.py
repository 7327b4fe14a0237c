import os
import re
import shutil

import matplotlib
import matplotlib.pyplot as plt
import pytest
import torch
from helpers import SAMPLE_LESSON, blobs, write_domain
from hypothesis import settings
from refresh_notebooks import refresh

import dalab

matplotlib.use("Agg")
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    # The lessons on photographs take minutes. Left until last, they would keep one process waiting.
    items.sort(key=lambda item: not re.search(r"runs_unsolved\[1[23]_", item.name))
    for item in items:
        if "cuda" in item.keywords and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no CUDA GPU on this machine"))


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Tests leave the user's cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        if "DALAB_CACHE" not in os.environ:
            patch.setenv("DALAB_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DALAB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def task():
    """Features of six source classes; the target has four of them and two of its own."""
    return dalab.Task.from_arrays(*blobs(range(6), [0, 1, 2, 3, 6, 7]))


@pytest.fixture(scope="session")
def run(task):
    return dalab.train(task, "mcc+uan", steps=60)


@pytest.fixture
def folders(tmp_path):
    """A source and a target, each a folder of class folders of tiny images."""
    classes = ["ant", "bee", "cat"]
    return write_domain(tmp_path / "source", classes), write_domain(
        tmp_path / "target", classes, seed=1
    )


@pytest.fixture(scope="session")
def resnet18():
    """The name of a small pretrained backbone, once its weights are at hand."""
    from dalab.engine import backbones

    try:
        backbones.build(dalab.Options(backbone="resnet18.tv_in1k"), 0, None)
    except dalab.DalabError:
        pytest.skip("the weights of resnet18 could not be downloaded")
    return "resnet18.tv_in1k"


@pytest.fixture(scope="session")
def sample_lesson(tmp_path_factory):
    """A small lesson, executed and tidied as the real ones are before a commit."""
    path = tmp_path_factory.mktemp("sample") / SAMPLE_LESSON.name
    shutil.copy(SAMPLE_LESSON, path)
    refresh(path)
    return path
