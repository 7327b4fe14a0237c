import math
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pytest import approx

from dalab import losses
from dalab.networks import reverse_gradient

shapes = st.tuples(st.integers(1, 9), st.integers(2, 6))
logits = arrays(float, shapes, elements=st.floats(-20, 20)).map(torch.tensor)
weights = arrays(float, st.integers(1, 9), elements=st.floats(-1, 1)).map(torch.tensor)


def test_every_step_of_mcc_by_hand():
    # At T = 2 these logits give the rows (1/2, 1/2) and (3/4, 1/4).
    Z = torch.tensor([[0.0, 0.0], [2 * math.log(3), 0.0]])
    Y = losses.temperature_softmax(Z, 2)
    assert Y.flatten().tolist() == approx([0.5, 0.5, 0.75, 0.25])
    assert losses.class_correlation(Y).flatten().tolist() == approx(
        [13 / 16, 7 / 16, 7 / 16, 5 / 16]
    )
    H = losses.entropy(Y)
    assert H.tolist() == approx([0.693147, 0.562335], abs=1e-6)
    W = losses.entropy_weights(H)  # 1.5 and 1.569877, over their mean
    assert W.tolist() == approx([0.977238, 1.022762], abs=1e-6)
    C = losses.class_confusion(Y, W)
    assert C.flatten().tolist() == approx([0.819613, 0.436077, 0.436077, 0.308232], abs=1e-6)
    rows = losses.category_normalisation(C)  # not symmetric, so a transpose would show
    assert rows.flatten().tolist() == approx([0.652719, 0.347281, 0.585882, 0.414118], abs=1e-5)
    assert losses.mcc_loss(Z, 2).item() == approx((0.347281 + 0.585882) / 2, abs=1e-5)
    assert losses.mcc_loss(Z, 2, weighting=False).item() == approx((7 / 20 + 7 / 12) / 2)
    assert losses.mcc_loss(Z, 2, weighting=False, normalisation=False).item() == approx(7 / 16)


@pytest.mark.parametrize("temperature", [1.0, 2.5])
def test_mcc_agrees_with_skada(temperature):
    from skada.deep.losses import mcc_loss

    Z = 3 * torch.randn(36, 31, generator=torch.Generator().manual_seed(0))
    assert losses.mcc_loss(Z, temperature).item() == approx(
        mcc_loss(Z, temperature).item(), abs=1e-5
    )


@given(logits)
def test_mcc_is_bounded_and_ignores_order_and_offsets(Z):
    loss = losses.mcc_loss(Z).item()
    assert -1e-9 <= loss <= 1
    assert losses.mcc_loss(Z.flip(0).flip(1) + 3).item() == approx(loss, abs=1e-9)


@given(logits)
def test_mcc_loss_has_the_value_and_the_gradient_of_the_papers_steps(Z):
    Y = losses.temperature_softmax(Z.requires_grad_(), 2.5)
    C = losses.class_confusion(Y, losses.entropy_weights(losses.entropy(Y)))
    in_steps, at_once = (
        losses.off_diagonal_mean(losses.category_normalisation(C)),
        losses.mcc_loss(Z),
    )
    torch.testing.assert_close(at_once, in_steps)
    torch.testing.assert_close(*(torch.autograd.grad(L, Z)[0] for L in (at_once, in_steps)))


@given(logits)
def test_entropy_weights_have_mean_one_a_narrow_range_and_no_gradient(Z):
    W = losses.entropy_weights(losses.entropy(Z.requires_grad_().softmax(dim=1)))
    assert W.mean().item() == approx(1)
    assert W.max() / W.min() <= 2 / (1 + 1 / Z.shape[1]) + 1e-9
    assert not W.requires_grad


def test_uniform_and_certain_predictions_are_the_two_ends():
    assert losses.mcc_loss(torch.zeros(5, 4)).item() == approx(3 / 4)
    assert losses.mcc_loss(1e3 * torch.eye(4)).item() == 0


@pytest.mark.parametrize("scale", [50, 100, 200, 1e4, 1e30])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_extreme_logits_and_an_unpredicted_class_stay_finite(scale, dtype):
    Z = (scale * torch.tensor([[1.0, -1, -1], [-1, 1, -1]])).to(dtype).requires_grad_()
    loss = losses.mcc_loss(Z) + losses.normalised_entropy(Z).sum() + losses.domain_loss(Z[0], Z[1])
    loss.backward()
    assert loss.isfinite() and Z.grad.isfinite().all()


def test_mcc_keeps_full_precision_under_autocast():
    Z = torch.randn(16, 5, generator=torch.Generator().manual_seed(0))
    with torch.autocast("cpu", torch.bfloat16):
        inside = losses.mcc_loss(Z)
    assert torch.equal(inside, losses.mcc_loss(Z))


def test_uan_by_hand():
    H = losses.normalised_entropy(torch.tensor([[0.0, 0.0], [math.log(3), 0.0]]))
    assert H.tolist() == approx([1, 0.811278], abs=1e-6)
    d = torch.tensor([0.25, 0.9])
    assert losses.source_weight(H, d).tolist() == approx([0.75, -0.088722], abs=1e-6)
    assert losses.target_weight(H, d).tolist() == approx([-0.75, 0.088722], abs=1e-6)
    assert losses.rescale_weights(torch.tensor([-1, 0, 0.5])).tolist() == approx(
        [0, 1.2, 1.8], abs=1e-6
    )
    source, target = torch.tensor([0.8, 0.5]).logit(), torch.tensor([0.25, 0.9]).logit()
    E_D = losses.domain_loss(source, target, torch.tensor([2.0, 0.0]), torch.tensor([0.5, 1.5]))
    assert E_D.item() == approx(-math.log(0.8) - 0.25 * math.log(0.75) - 0.75 * math.log(0.1))
    assert losses.reversal_strength(torch.tensor([0, 0.1])).tolist() == approx([0, math.tanh(0.5)])


@given(weights)
def test_rescaled_weights_are_never_negative_and_have_mean_one(w):
    scaled = losses.rescale_weights(w)
    assert scaled.min() >= 0 and scaled.mean().item() == approx(1)


def test_equal_weights_become_ones():
    assert losses.rescale_weights(torch.full((4,), -0.3)).tolist() == [1, 1, 1, 1]


def test_the_reversal_flips_and_scales_the_gradient_only():
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    y = reverse_gradient(x, 0.5)
    (y**2).sum().backward()
    assert y.tolist() == [1, 2] and x.grad.tolist() == [-1, -2]


def test_the_losses_need_nothing_but_torch():
    script = "import sys, dalab.losses; print({'pandas', 'timm', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
