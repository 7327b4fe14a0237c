import shutil

import numpy as np
import pytest
import torch
from helpers import QUICK, blobs, same_weights, tiny_backbone
from pytest import approx

import dalab
from dalab import losses
from dalab.errors import DalabError, DalabWarning
from dalab.methods import Batch, as_method, set_up
from dalab.runs.plan import plan
from dalab.recipes import PLAIN
from dalab.training import learning_rate


def one_step(name, **options):
    """A method, a batch late in training, and the terms that it makes of the batch."""
    torch.manual_seed(0)
    method = as_method(name)
    set_up(method, dalab.Options(bottleneck=5, **PLAIN | options), 3)
    f_s, z_s, f_t, z_t = (torch.randn(6, width, requires_grad=True) for width in (5, 3, 5, 3))
    batch = Batch(f_s, z_s, torch.arange(6) % 3, f_t, z_t, torch.tensor(0.5))
    return method, batch, method(batch)


def test_d_prime_learns_but_sends_no_gradient_to_f():
    uan, batch, terms = one_step("uan")
    terms["E_D_prime"].backward()
    assert batch.source_features.grad is None and batch.target_features.grad is None
    assert uan.D_prime[0].weight.grad.abs().sum() > 0


def test_uan_aligns_with_detached_weights_through_the_reversal():
    uan, batch, terms = one_step("uan", lam=0.7)
    terms["E_D"].backward()
    assert batch.target_logits.grad is None and uan.D_prime[0].weight.grad is None

    def weights(raw):
        stretched = (raw - raw.min()) / (raw.max() - raw.min())
        return (stretched / stretched.mean()).detach()

    def H(Z):
        return torch.distributions.Categorical(logits=Z).entropy() / np.log(3)

    f_s, f_t = batch.source_features, batch.target_features
    w_s = weights(H(batch.source_logits / 10) - uan.D_prime(f_s).sigmoid())
    w_t = weights(uan.D_prime(f_t).sigmoid() - H(batch.target_logits))
    E_D = (
        -(w_s * uan.D(f_s).sigmoid().log()).mean() - (w_t * (1 - uan.D(f_t).sigmoid()).log()).mean()
    )
    for_f, for_D = torch.autograd.grad(E_D, [f_t, uan.D[0].weight])
    assert terms["E_D"].item() == approx(E_D.item(), rel=1e-4)
    torch.testing.assert_close(uan.D[0].weight.grad, for_D)  # D goes down the gradient
    torch.testing.assert_close(f_t.grad, -0.7 * np.tanh(2.5) * for_f)  # and F up it


def test_uan_without_its_weights_is_dann():
    unweighted = one_step("uan", source_weighting=False, target_weighting=False)
    uan, batch, terms = unweighted
    dann = one_step("dann")[0]
    dann.D = uan.D
    assert terms["E_D"].item() == approx(dann(batch)["dann"].item())


@pytest.mark.parametrize("name", ["mcc+uan", "uan+mcc"])
def test_terms_add_and_mcc_reads_uans_weights(name):
    _, batch, terms = one_step(name, mu=2, temperature=2.5)
    assert set(terms) == {"mcc", "E_D", "E_D_prime"} and batch.shared.min() < 1e-6
    assert terms["mcc"].item() == approx(
        2 * losses.mcc_loss(batch.target_logits, shared=batch.shared).item()
    )


@pytest.mark.parametrize(
    "switch",
    """entropy_weighting category_normalisation source_weighting target_weighting weigh_by_entropy
    weigh_by_similarity mcc_on_shared square_root centre_domains whiten balanced agreement warm_up
    dropout mu lam""".split(),  # noqa: SIM905
)
def test_each_switch_changes_the_training(task, switch):
    on, off = (
        dalab.train(task, "mcc+uan", **QUICK, precision="float32", **o) for o in ({}, {switch: 0})
    )
    assert not torch.equal(on.logits(), off.logits())


@pytest.mark.parametrize("method", ["source_only", "mcc", "dann+mcc", "mcc+uan"])
def test_target_labels_and_order_change_nothing(method):
    x_s, y_s, x_t, y_t = blobs(range(6), [0, 1, 2, 6, 7])
    order = np.random.default_rng(0).permutation(len(y_t))
    tasks = [(x_t, y_t), (x_t, y_t[order]), (x_t, None), (x_t[order], y_t[order])]
    options = {"steps": 30, "threshold": "auto", "observations": 3, "device": "cpu"}
    first, *others = (
        dalab.train(dalab.Task.from_arrays(x_s, y_s, *t), method, **options) for t in tasks
    )
    for other in others:
        assert same_weights(first, other) and first.diagnostics == other.diagnostics
    assert first.predictions["prediction"].equals(others[1].predictions["prediction"])
    assert torch.equal(first.logits("target")[order], others[2].logits("target"))


@pytest.mark.parametrize("options", [{}, {"backbone": tiny_backbone()}])
def test_class_folders_leak_nothing_that_a_flat_folder_lacks(folders, tmp_path, options):
    def train(target):
        return dalab.train(
            dalab.load_task(folders[0], target), "mcc+uan", **QUICK, **options, device="cpu"
        )

    labelled = train(folders[1])
    (tmp_path / "flat").mkdir()
    for number, file in enumerate(sorted(folders[1].rglob("*.png"))):
        file.rename(tmp_path / "flat" / f"{number * 5 % 12}.png")
    assert same_weights(labelled, train(tmp_path / "flat"))


def test_the_seed_alone_decides_and_the_callers_random_state_is_kept(folders):
    def train(**options):
        return dalab.train(
            dalab.load_task(*folders), "mcc+uan", **QUICK, dropout=0.3, device="cpu", **options
        )

    state, seen = torch.get_rng_state(), []
    first = train()
    assert torch.equal(torch.get_rng_state(), state)
    watched = train(
        observations=3, observer=lambda run: seen.append((len(run.history), torch.rand(9)))
    )
    assert [steps for steps, _ in seen] == [4, 8, 12] and watched.history[
        "target_accuracy"
    ].count() == 3
    assert same_weights(first, watched) and not same_weights(first, train(seed=1))


def test_a_users_method_trains_adds_and_saves(task, tmp_path):
    class MinimumEntropy(dalab.Method):
        def loss(self, batch):
            return losses.entropy(batch.target_logits.softmax(dim=1)).mean()

    plain, mine = (dalab.train(task, m, steps=60) for m in ("source_only", MinimumEntropy()))
    assert mine.target["entropy"].mean() < plain.target["entropy"].mean()
    both = dalab.train(task, "dann" + MinimumEntropy(), **QUICK, out=tmp_path)
    assert {"dann", "MinimumEntropy"} <= set(both.history)
    assert dalab.load_run(tmp_path).options.method == "dann+MinimumEntropy"


def test_a_loss_that_is_not_one_number_is_refused(task):
    class Unreduced(dalab.Method):
        def loss(self, batch):
            return batch.target_logits.sum(dim=1)

    with pytest.raises(DalabError, match="take a mean"):
        dalab.train(task, Unreduced())


def test_the_paper_recipes(task):
    mcc, uan = (plan(task, name, recipe="paper").options for name in ("mcc", "uan"))
    assert (mcc.steps, mcc.batch_size, mcc.bottleneck, mcc.temperature, mcc.mu) == (
        10_000,
        36,
        1024,
        2.5,
        1,
    )
    assert (mcc.warm_up, mcc.agreement, mcc.drop_absent, mcc.prepare) == (0, 0, False, "none")
    assert learning_rate(mcc, 4000) == approx(0.005 * (1 + 0.001 * 4000) ** -0.75)
    assert learning_rate(uan, 4000) == approx(0.001 * (1 + 10 * 4000 / 10_000) ** -0.75)
    assert (uan.steps, uan.head, uan.joint_forward, uan.threshold) == (
        20_000,
        "linear",
        False,
        -0.5,
    )
    run = dalab.train(task, "uan", recipe="paper", steps=5)
    assert run.target["rejected"].equals(run.target["weight"] < -0.5)


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "float16"},
        {"precision": "bfloat16"},
        pytest.param(
            {"precision": "float32", "compile": True},
            marks=pytest.mark.skipif(not shutil.which("g++"), reason="no C++ compiler"),
        ),
    ],
)
def test_the_fast_paths_follow_plain_float32(task, options):
    same = QUICK | {"dropout": 0, "device": "cpu"}
    plain, fast = (
        dalab.train(task, "mcc+uan", **same, **o) for o in ({"precision": "float32"}, options)
    )
    assert fast.history["loss"].tolist() == approx(plain.history["loss"].tolist(), rel=0.03)


def test_several_targets_are_scored_apart():
    task = dalab.load_task("digits/printed,digits/blend", "digits/mnist,digits/uci", "partial")
    run = dalab.train(task, steps=20)
    right = (run.predictions["prediction"] == run.predictions["label"]).groupby(
        run.predictions["domain"]
    )
    assert {name: m["accuracy"] for name, m in run.metrics["targets"].items()} == approx(
        right.mean().to_dict()
    )


def test_mcc_beats_source_only_on_the_moons():
    table = dalab.compare(
        dalab.load_task("moons/upright", "moons/rotated"), ["source_only", "mcc"], [0]
    )
    assert table["accuracy"][1] > table["accuracy"][0] + 0.05


@pytest.mark.parametrize(
    ("target", "unknown_share", "absent"),
    [
        (range(10), 0, ""),
        (range(4), 0, "456789"),
        ([0], 0, "123456789"),
        (range(20), 0.5, ""),
        ([*range(6), *range(10, 16)], 0.5, "6789"),
    ],
)
def test_one_configuration_finds_the_setting(target, unknown_share, absent):
    run = dalab.train(
        dalab.Task.from_arrays(*blobs(range(10), target, width=256, noise=1.5)),
        "mcc+uan",
        steps=100,
    )
    assert run.diagnostics["unknown_share"] == approx(unknown_share, abs=0.05)
    assert "".join(run.diagnostics["absent_classes"]) == absent
    assert run.metrics["accuracy"] > 0.93


@pytest.mark.parametrize("options", [{"steps": 30}, {"steps": 90, "lr": 1e-5}])
def test_a_barely_trained_network_drops_no_class(options):
    assert dalab.train(dalab.load_task(), "mcc", **options).predictor.model.present.all()


def test_auto_rejects_nothing_where_its_score_means_nothing():
    run = dalab.train(dalab.load_task("moons/upright", "moons/rotated"), "uan", steps=100)
    assert not run.target["rejected"].any()


def test_collapse_and_rejecting_everything_are_warned_of_without_labels(task):
    class Collapse(dalab.Method):
        def loss(self, batch):
            return -3 * batch.target_logits.log_softmax(dim=1)[:, 0].mean()

    with pytest.warns(DalabWarning, match=r"use about 1\.\d of the 6 classes"):
        dalab.train(task.without_target_labels(), Collapse(), steps=60, head="batchnorm")
    with pytest.warns(DalabWarning, match="100% of the target was rejected"):
        dalab.train(task.without_target_labels(), "uan", **QUICK, threshold=1)


def test_held_out_source_examples_are_not_trained_on():
    rng = np.random.default_rng(0)  # labels at random can only be memorised
    task = dalab.Task.from_arrays(
        rng.normal(size=(80, 200)), np.arange(80) % 4, rng.normal(size=(40, 200))
    )
    run = dalab.train(task, "source_only", steps=60, validation=0.5)
    right = (run.source["prediction"] == run.source["label"]).mean()
    assert run.diagnostics["source_accuracy"] < 0.5
    assert right == approx((1 + run.diagnostics["source_accuracy"]) / 2)
