import shutil

import numpy as np
import pytest
import torch
from helpers import QUICK, assemble, blobs, same_weights, tiny_backbone
from pytest import approx

import dalab
from dalab import losses
from dalab.config import Settings
from dalab.errors import DalabError, DalabWarning
from dalab.methods import Batch, by_name, set_up
from dalab.runs.plan import plan
from dalab.training import learning_rate

AS_IN_THE_PAPER = {"d_prime_reads": "features", "d_prime_noise": 0, "discriminator_dropout": 0}


def one_step(name, **options):
    """A method, a batch half way through training, and the terms that it makes of the batch."""
    torch.manual_seed(0)
    method = by_name(name)
    set_up(method, Settings(bottleneck=5, **AS_IN_THE_PAPER | options), 3)
    f_s, z_s, f_t, z_t = (torch.randn(6, width, requires_grad=True) for width in (5, 3, 5, 3))
    batch = Batch(f_s, z_s, torch.arange(6) % 3, f_t, z_t, torch.tensor(0.5))
    return method, batch, method(batch)


@pytest.mark.parametrize("reads", ["features", "predictions"])
def test_d_prime_learns_but_sends_no_gradient_to_f_or_g(reads):
    uan, batch, terms = one_step("uan", d_prime_reads=reads)
    terms["E_D_prime"].backward()
    assert batch.source_features.grad is batch.target_features.grad is None
    assert batch.source_logits.grad is batch.target_logits.grad is None
    assert uan.D_prime.network[0].weight.grad.abs().sum() > 0


@pytest.mark.parametrize(
    "off", [None, "weigh_by_entropy", "weigh_by_similarity", "source_weighting", "target_weighting"]
)
def test_uan_aligns_with_detached_weights_through_the_reversal(off):
    uan, batch, terms = one_step("uan", lam=0.7, **{off: False} if off else {})
    terms["E_D"].backward()
    assert batch.target_logits.grad is None and uan.D_prime.network[0].weight.grad is None

    def weights(raw):
        stretched = (raw - raw.min()) / (raw.max() - raw.min())
        return (stretched / stretched.mean()).detach()

    def H(Z):
        entropy = torch.distributions.Categorical(logits=Z).entropy() / np.log(3)
        return 0 if off == "weigh_by_entropy" else entropy

    def d(f):
        return 0 if off == "weigh_by_similarity" else uan.D_prime.network(f).sigmoid()

    f_s, f_t = batch.source_features, batch.target_features
    w_s = 1 if off == "source_weighting" else weights(H(batch.source_logits / 10) - d(f_s))
    w_t = 1 if off == "target_weighting" else weights(d(f_t) - H(batch.target_logits))
    E_D = (
        -(w_s * uan.D(f_s).sigmoid().log()).mean() - (w_t * (1 - uan.D(f_t).sigmoid()).log()).mean()
    )
    for_f, for_D = torch.autograd.grad(E_D, [f_t, uan.D[0].weight])
    assert terms["E_D"].item() == approx(E_D.item(), rel=1e-4)
    # D goes down the gradient, and F up it.
    torch.testing.assert_close(uan.D[0].weight.grad, for_D, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(f_t.grad, -0.7 * np.tanh(5) * for_f)


def test_uan_without_its_weights_is_dann():
    unweighted = one_step("uan", source_weighting=False, target_weighting=False)
    uan, batch, terms = unweighted
    dann = one_step("dann")[0]
    dann.D = uan.D
    assert terms["E_D"].item() == approx(dann(batch)["dann"].item())


@pytest.mark.parametrize("name", ["mcc", "mcc+uan", "uan+mcc"])
def test_the_mcc_term_is_mu_times_the_papers_loss_whatever_it_is_added_to(name):
    from skada.deep.losses import mcc_loss

    _, batch, terms = one_step(name, mu=3, temperature=2)
    assert terms["mcc"].item() == approx(3 * mcc_loss(batch.target_logits, T=2).item(), rel=1e-4)
    assert set(terms) == ({"mcc"} if name == "mcc" else {"mcc", "E_D", "E_D_prime"})


@pytest.mark.parametrize(
    ("switch", "keyword"),
    [("entropy_weighting", "weighting"), ("category_normalisation", "normalisation")],
)
def test_each_of_mccs_switches_turns_off_its_own_part(switch, keyword):
    _, batch, terms = one_step("mcc", **{switch: False})
    assert terms["mcc"] == losses.mcc_loss(batch.target_logits, **{keyword: False})


@pytest.mark.parametrize(
    ("backbone", "scale"),
    [(tiny_backbone(), 0.1), (tiny_backbone().append(torch.nn.LayerNorm(40)), 0.0003), ("cnn", 1)],
)
def test_a_step_moves_a_pretrained_backbone_more_slowly_than_the_head(folders, backbone, scale):
    options = {"steps": 1, "lr": 2.0, "weight_decay": 0, "precision": "float32", "finetune": True}
    assembly = assemble(plan(dalab.load_task(*folders), "mcc", backbone=backbone, **options))
    model = assembly.state.objective.model
    watched = {next(model.backbone.parameters()): scale, model.G.weight: 1}
    before = [weight.detach().clone() for weight in watched]
    assembly.train()
    for (weight, its_scale), old in zip(watched.items(), before, strict=True):
        # Nesterov's first step is the gradient times 1 + momentum.
        torch.testing.assert_close(
            old - weight, 2 * its_scale * 1.9 * weight.grad, atol=1e-7, rtol=1e-3
        )


@pytest.mark.parametrize("images", [False, True])
def test_source_only_gives_an_example_the_same_answer_in_any_target(images):
    x_s, y_s, x_t, _ = blobs(range(4), range(6), width=64)
    if images:
        x_s, x_t = ((x.clip(-3, 3).reshape(-1, 8, 8) + 3) / 6 for x in (x_s, x_t))
    whole, part = (
        dalab.train(dalab.Task.from_arrays(x_s, y_s, x), "source_only", **QUICK)
        for x in (x_t, x_t[:7])
    )
    assert torch.equal(whole.logits("target")[:7], part.logits("target"))


def test_uan_rejects_by_its_own_weight():
    task = dalab.Task.from_arrays(*blobs(range(6), range(2, 10), width=256))
    for threshold in ("auto", 0.1):
        run = dalab.train(task, "uan", steps=100, threshold=threshold)
        w_t = run.target["domain_similarity"] - run.target["entropy"]
        assert (
            w_t[run.target["rejected"]].max()
            < run.predictor.cut
            <= w_t[~run.target["rejected"]].min()
        )
    assert run.predictor.cut.item() == approx(0.1)


@pytest.mark.parametrize("method", ["source_only", "mcc", "dann+mcc", "mcc+uan", "auto"])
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
@pytest.mark.parametrize("method", ["mcc+uan", "auto"])
def test_class_folders_leak_nothing_that_a_flat_folder_lacks(folders, tmp_path, options, method):
    def train(target):
        return dalab.train(
            dalab.load_task(folders[0], target), method, **QUICK, **options, device="cpu"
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
    assert dalab.load_run(tmp_path).options.method == "dann+test_training:MinimumEntropy"


def test_a_loss_that_is_not_one_number_is_refused(task):
    class Unreduced(dalab.Method):
        def loss(self, batch):
            return batch.target_logits.sum(dim=1)

    with pytest.raises(DalabError, match="take a mean"):
        dalab.train(task, Unreduced())


@pytest.mark.parametrize(
    "options", [{"recipe": "paper"}, {"recipe": "paper", "steps": 600}, {"steps": 600}]
)
def test_a_shortened_fine_tuning_is_the_start_of_the_papers_schedule(folders, options):
    task = dalab.load_task(*folders)
    planned = plan(task, "mcc", backbone="resnet50", finetune=True, **options)
    assert learning_rate(planned.options, 500) == pytest.approx(0.005 * 1.5**-0.75)


def test_each_paper_has_its_own_augmentation(folders):
    task = dalab.load_task(*folders)
    paper = {"recipe": "paper", "finetune": True, "backbone": "resnet50"}
    assert [plan(task, m, **paper).options.augment for m in ("mcc", "uan")] == ["crop", "mirror"]


def test_the_paper_recipes(task):
    mcc, uan = (plan(task, name, recipe="paper").options for name in ("mcc", "uan"))
    assert (mcc.steps, mcc.batch_size, mcc.bottleneck, mcc.temperature, mcc.mu) == (
        10_000,
        36,
        1024,
        2.5,
        1,
    )
    assert (uan.d_prime_reads, uan.d_prime_noise, uan.discriminator_width) == ("features", 0, 1024)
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
            marks=[pytest.mark.slow, pytest.mark.skipif(not shutil.which("g++"), reason="no g++")],
        ),
    ],
)
def test_the_fast_paths_follow_plain_float32(task, options):
    same = QUICK | {"dropout": 0, "device": "cpu"}
    plain, fast = (
        dalab.train(task, "mcc", **same, **o) for o in ({"precision": "float32"}, options)
    )
    assert fast.history["loss"].tolist() == approx(
        plain.history["loss"].tolist(), rel=0.03, abs=0.01
    )


def test_several_targets_are_scored_apart():
    task = dalab.load_task("digits/printed,digits/blend", "digits/mnist,digits/uci", "partial")
    run = dalab.train(task, steps=20)
    right = (run.predictions["prediction"] == run.predictions["label"]).groupby(
        run.predictions["domain"]
    )
    assert {name: m["accuracy"] for name, m in run.metrics["targets"].items()} == approx(
        right.mean().to_dict()
    )


@pytest.mark.slow
def test_mcc_beats_source_only_on_the_digits():
    table = dalab.compare(dalab.load_task(), ["source_only", "mcc"], [0])
    assert table["accuracy"][1] > table["accuracy"][0] + 0.04


def test_a_papers_method_says_when_the_target_does_not_suit_it():
    lopsided, even = (dalab.Task.from_arrays(*blobs(range(6), t)) for t in ([0, 1], range(6)))
    with pytest.warns(DalabWarning, match="mcc pushes towards the source's mix"):
        dalab.train(lopsided, "mcc", **QUICK)
    assert dalab.train(even, "mcc", **QUICK).diagnostics["warnings"] == []


def test_collapse_and_rejecting_everything_are_warned_of_without_labels(task):
    class Collapse(dalab.Method):
        def loss(self, batch):
            return -3 * batch.target_logits.log_softmax(dim=1)[:, 0].mean()

    with pytest.warns(DalabWarning, match=r"use about 1\.\d of the 6 classes"):
        dalab.train(task.without_target_labels(), Collapse(), steps=60)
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
