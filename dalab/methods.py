"""The papers' methods. Each is a term added to the source cross-entropy, with its own networks."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from dalab import losses
from dalab.config import Options, Settings
from dalab.errors import DalabError, unknown
from dalab.networks import Discriminator, DomainSimilarity, reverse_gradient

type Terms = dict[str, Tensor]

SOURCE_TEMPERATURE = 10.0  # for the entropy in w_s, which would otherwise be 0 on training examples


@dataclass(frozen=True)
class Batch:
    """What a method sees in one step. There are no target labels in it."""

    source_features: Tensor  # F(x), B x bottleneck
    source_logits: Tensor  # G(F(x)), B x K
    source_labels: Tensor
    target_features: Tensor
    target_logits: Tensor
    progress: Tensor  # from 0 at the first step towards 1 at the last


class Method(nn.Module):
    """Subclass this and write `loss`. Methods add with `+`, to each other or to a name.

    A class attribute such as `weight = 0.1` is a hyperparameter: `Mine(weight=0.3)` sets it.
    """

    options: Settings
    sees_target = True

    def __init__(self, **hyperparameters: Any) -> None:
        super().__init__()
        for name, value in hyperparameters.items():
            if not hasattr(type(self), name):
                raise unknown(f"hyperparameter of {self.name}:", name, vars(type(self)))
            setattr(self, name, value)

    @property
    def name(self) -> str:
        return type(self).__name__

    def setup(self, options: Settings, n_classes: int) -> None:
        """Called before training. Make networks here; features are `options.bottleneck` wide."""

    def loss(self, batch: Batch) -> Tensor | Terms:
        """The term to minimise, or several by name. Each gets a column in the run's history."""
        raise NotImplementedError(f"{self.name} must define loss(self, batch).")

    def forward(self, batch: Batch) -> Terms:
        loss = self.loss(batch)
        terms = loss if isinstance(loss, dict) else {self.name: loss}
        if not all(isinstance(term, Tensor) and term.ndim == 0 for term in terms.values()):
            raise DalabError(f"{self.name}.loss must return one number, as a tensor: take a mean.")
        return terms

    def __add__(self, other: "Method | str") -> "Method":
        return Sum([self, by_name(other) if isinstance(other, str) else other])

    def __radd__(self, other: str) -> "Method":
        return by_name(other) + self


class SourceOnly(Method):
    """The baseline: cross-entropy on the source. The target never enters the network."""

    sees_target = False

    def loss(self, batch: Batch) -> Terms:
        return {}


class MCC(Method):
    """Minimum Class Confusion (Jin, Wang, Long and Wang, 2020): μ L, on the target's logits."""

    def loss(self, batch: Batch) -> Terms:
        L = losses.mcc_loss(
            batch.target_logits,
            self.options.temperature,
            weighting=self.options.entropy_weighting,
            normalisation=self.options.category_normalisation,
        )
        return {"mcc": self.options.mu * L}


class DANN(Method):
    """Adversarial alignment (Ganin and Lempitsky, 2015): D tells the domains apart; F fools it."""

    def setup(self, options: Settings, n_classes: int) -> None:
        self.D = Discriminator(
            options.bottleneck, options.discriminator_width, options.discriminator_dropout
        )

    def alignment(self, batch: Batch, w_s: Tensor | float = 1, w_t: Tensor | float = 1) -> Tensor:
        """E_D. D minimises it, and through the reversal F minimises −λ E_D."""
        # In UAN's recipe the reversal takes 10,000 of the 20,000 steps to reach full strength.
        strength = self.options.lam * losses.reversal_strength(2 * batch.progress)
        features = torch.cat([batch.source_features, batch.target_features])
        source_score, target_score = self.D(reverse_gradient(features, strength)).chunk(2)
        return losses.domain_loss(source_score, target_score, w_s, w_t)

    def loss(self, batch: Batch) -> Terms:
        return {"dann": self.alignment(batch)}


def transferability(logits: Tensor, d: Tensor, options: Options, side: str) -> Tensor:
    """UAN's raw w_s or w_t, by `side`, from the logits and the domain similarity d′."""
    H = losses.normalised_entropy(logits, SOURCE_TEMPERATURE if side == "source" else 1.0)
    if not options.weigh_by_entropy:
        H = torch.zeros_like(H)
    if not options.weigh_by_similarity:
        d = torch.zeros_like(d)
    return losses.source_weight(H, d) if side == "source" else losses.target_weight(H, d)


class UAN(DANN):
    """The Universal Adaptation Network (You, Long, Cao, Wang and Jordan, 2019).

    It is DANN, aligning only the examples that seem to be of shared classes.
    """

    def setup(self, options: Settings, n_classes: int) -> None:
        super().setup(options, n_classes)
        self.D_prime = DomainSimilarity(n_classes, options)

    def loss(self, batch: Batch) -> Terms:
        options = self.options
        source_score = self.D_prime(batch.source_features, batch.source_logits)
        target_score = self.D_prime(batch.target_features, batch.target_logits)
        w_s = transferability(batch.source_logits, source_score.sigmoid(), options, "source")
        w_t = transferability(batch.target_logits, target_score.sigmoid(), options, "target")
        E_D = self.alignment(
            batch,
            losses.rescale_weights(w_s) if options.source_weighting else 1,
            losses.rescale_weights(w_t) if options.target_weighting else 1,
        )
        return {"E_D": E_D, "E_D_prime": losses.domain_loss(source_score, target_score)}

    @staticmethod
    def is_unknown(w_t: Tensor, w0: Tensor | float) -> Tensor:
        """The decision rule. Every other example gets its most likely source class."""
        return w_t < w0


class Sum(Method):
    """Several methods at once: their terms add."""

    def __init__(self, methods: list[Method]) -> None:
        super().__init__()
        self.methods = nn.ModuleList(methods)
        self.sees_target = any(method.sees_target for method in methods)

    def setup(self, options: Settings, n_classes: int) -> None:
        for method in terms_of(self):
            set_up(method, options, n_classes)

    def loss(self, batch: Batch) -> Terms:
        terms: Terms = {}
        for method in self.methods:
            for name, term in method(batch).items():
                terms[name] = terms[name] + term if name in terms else term
        return terms


PAPERS: dict[str, type[Method]] = {"source_only": SourceOnly, "mcc": MCC, "dann": DANN, "uan": UAN}


def by_name(name: str) -> Method:
    """A paper's method, or a sum of them such as "dann+mcc"."""
    if "+" in name:
        return Sum([by_name(term) for term in name.split("+")])
    if name not in PAPERS:
        raise unknown("method to add:", name, PAPERS)
    return PAPERS[name]()


def terms_of(method: nn.Module) -> list[Method]:
    """The methods that a sum is made of, or else the method itself."""
    if isinstance(method, Sum):
        return [term for part in method.methods for term in terms_of(part)]
    return [method] if isinstance(method, Method) else []


def set_up(method: Method, options: Settings, n_classes: int) -> None:
    method.options = options
    method.setup(options, n_classes)
