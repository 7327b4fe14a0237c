"""The two papers' equations, as pure functions on tensors. Only torch is imported.

B is the batch size and K the number of source classes. Z holds logits and Y probabilities, both
B x K. A discriminator outputs a logit, and its sigmoid is the probability of "source".
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

TINY = 1e-12  # keeps log(0) and 0 / 0 finite, and is too small to move any other value


def _full_precision(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


# Minimum Class Confusion (Jin, Wang, Long and Wang, ECCV 2020)


def temperature_softmax(Z: Tensor, temperature: float) -> Tensor:
    """Y = softmax(Z / T), row by row."""
    return torch.softmax(_full_precision(Z) / temperature, dim=1)


def class_correlation(Y: Tensor) -> Tensor:
    """C = Yᵀ Y: how much the same examples favour both class j and class k. K x K."""
    return Y.T @ Y


def entropy(Y: Tensor) -> Tensor:
    """H_i = −Σ_j Y_ij log Y_ij, for each example."""
    return -(Y * Y.clamp_min(TINY).log()).sum(dim=1)


def entropy_weights(H: Tensor) -> Tensor:
    """W_ii = B (1 + exp(−H_i)) / Σ_k (1 + exp(−H_k)): the diagonal of W, whose mean is 1."""
    # Detached, or the network could lower the loss by changing the weights instead.
    certainty = 1 + torch.exp(-H.detach())
    return certainty / certainty.mean()


def class_confusion(Y: Tensor, W: Tensor) -> Tensor:
    """C = Yᵀ W Y, where `W` holds the diagonal. K x K."""
    return Y.T @ (W[:, None] * Y)


def category_normalisation(C: Tensor) -> Tensor:
    """C̃_jk = C_jk / Σ_m C_jm: each row sums to 1. A class that is never predicted keeps 0s."""
    return C / C.sum(dim=1, keepdim=True).clamp_min(TINY)


def off_diagonal_mean(C: Tensor) -> Tensor:
    """L = (1 / K) Σ_j Σ_{k≠j} C_jk."""
    return (C.sum() - C.diagonal().sum()) / len(C)


def confusion_by_class(Y: Tensor, W: Tensor, normalisation: bool = True) -> Tensor:
    """Σ_{k≠j} C̃_jk for each class j: the steps above at once, with no K x K matrix.

    Y's rows sum to 1, so row j of C sums to Σ_i W_ii Y_ij, of which Σ_i W_ii Y_ij² is C_jj.
    """
    B, K = Y.shape
    row_sums, diagonal = W @ Y, W @ Y.square()
    # B / K is the mean row sum: the ablation keeps the loss's scale and drops only the balance.
    return (row_sums - diagonal) / (row_sums.clamp_min(TINY) if normalisation else B / K)


def mcc_loss(
    logits: Tensor, temperature: float = 2.5, *, weighting: bool = True, normalisation: bool = True
) -> Tensor:
    """The MCC loss of a batch of target logits, B x K. The two switches are for ablations."""
    if logits.ndim != 2 or temperature <= 0:
        raise ValueError(
            "mcc_loss needs logits of shape (batch, classes) and a temperature above 0, "
            f"but got shape {tuple(logits.shape)} and temperature {temperature}."
        )
    # Autocast would do the sums in half precision, which loses the small entries.
    with torch.autocast(logits.device.type, enabled=False):
        Y = temperature_softmax(logits, temperature)
        W = entropy_weights(entropy(Y.detach())) if weighting else Y.new_ones(len(Y))
        return confusion_by_class(Y, W, normalisation).mean()


# Universal Adaptation Network (You, Long, Cao, Wang and Jordan, CVPR 2019)


def normalised_entropy(Z: Tensor, temperature: float = 1.0) -> Tensor:
    """H(ŷ) / log K: 0 for a certain prediction and 1 for a uniform one."""
    return entropy(temperature_softmax(Z, temperature)) / math.log(Z.shape[1])


def source_weight(H: Tensor, d: Tensor) -> Tensor:
    """w_s = H(ŷ) / log K − d′, from the normalised entropy and the domain similarity."""
    return H - d


def target_weight(H: Tensor, d: Tensor) -> Tensor:
    """w_t = d′ − H(ŷ) / log K, from the normalised entropy and the domain similarity."""
    return d - H


def rescale_weights(w: Tensor) -> Tensor:
    """Raw weights made fit for training: detached, stretched to [0, 1], then given mean 1."""
    above_least = w.detach() - w.detach().min()
    # Dividing by the mean undoes any stretch, so none is needed. TINY makes equal weights all 1.
    return (above_least + TINY) / (above_least + TINY).mean()


def domain_loss(
    source_logits: Tensor, target_logits: Tensor, w_s: Tensor | float = 1, w_t: Tensor | float = 1
) -> Tensor:
    """−E_source[w_s log D] − E_target[w_t log(1 − D)], from a discriminator's logits.

    With UAN's weights this is E_D. Without, it is E_D′, and also DANN's loss.
    """
    log_D = logsigmoid(_full_precision(source_logits))
    log_one_minus_D = logsigmoid(-_full_precision(target_logits))
    return -(w_s * log_D).mean() - (w_t * log_one_minus_D).mean()


def reversal_strength(progress: Tensor) -> Tensor:
    """2 / (1 + exp(−10 t)) − 1: from 0 to nearly 1 as the progress t goes from 0 to 1."""
    return 2 / (1 + torch.exp(-10 * progress)) - 1
