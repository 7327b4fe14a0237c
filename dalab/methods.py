"""The methods. Each is a term added to the source cross-entropy, with any networks it needs."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dalab import losses
from dalab.config import Options, method_terms
from dalab.errors import DalabError
from dalab.networks import Discriminator, reverse_gradient

Terms = dict[str, Tensor]


@dataclass
class Batch:
    """What a method sees in one step. There are no target labels in it."""

    source_features: Tensor  # F(x), B x bottleneck
    source_logits: Tensor  # G(F(x)), B x K
    source_labels: Tensor
    target_features: Tensor
    target_logits: Tensor
    progress: Tensor  # from 0 at the first step towards 1 at the last
    present_share: Tensor | float = 1  # of the classes; below 1 once absent ones are dropped
    shared: Tensor | None = None  # how shared each target example seems, once UAN has said


class Method(nn.Module):
    """Subclass this and write `loss`. Methods add with `+`, to each other or to a name."""

    options: Options

    @property
    def name(self) -> str:
        return type(self).__name__

    def setup(self, options: Options, n_classes: int) -> None:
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
        return Sum([self, as_method(other)])

    def __radd__(self, other: str) -> "Method":
        return as_method(other) + self


class SourceOnly(Method):
    """The baseline: cross-entropy on the source, and nothing else."""

    name = "source_only"

    def loss(self, batch: Batch) -> Terms:
        return {}


class MCC(Method):
    """Minimum Class Confusion: μ L, on the target's logits."""

    name = "mcc"

    def loss(self, batch: Batch) -> Terms:
        options, Z = self.options, batch.target_logits
        L = losses.mcc_loss(
            Z,
            options.temperature,
            shared=batch.shared if options.mcc_on_shared else None,
            weighting=options.entropy_weighting,
            normalisation=options.category_normalisation,
        )
        # The rest is ours. Early predictions are noise, and MCC would make them confident noise.
        waited = (batch.progress - options.warm_up) / (1 - options.warm_up)
        ramp = waited.clamp(min=0) if options.warm_up else 1
        # Where classes were dropped, more are probably absent, and MCC would fill them: go gently.
        terms = {"mcc": ramp * batch.present_share**2 * options.mu * L}
        if options.agreement:  # then the batch was drawn as pairs of neighbours
            terms["agreement"] = ramp * options.agreement * losses.disagreement(Z[:-1:2], Z[1::2])
        return terms


class DANN(Method):
    """Adversarial alignment (Ganin and Lempitsky, 2015): D tells the domains apart; F fools it."""

    name = "dann"

    def setup(self, options: Options, n_classes: int) -> None:
        self.D = Discriminator.like(options)

    def alignment(self, batch: Batch, w_s: Tensor | float = 1, w_t: Tensor | float = 1) -> Tensor:
        """E_D. D minimises it, and through the reversal F minimises −λ E_D."""
        strength = self.options.lam * losses.reversal_strength(
            batch.progress / self.options.lam_ramp
        )
        features = torch.cat([batch.source_features, batch.target_features])
        source_score, target_score = self.D(reverse_gradient(features, strength)).chunk(2)
        return losses.domain_loss(source_score, target_score, w_s, w_t)

    def loss(self, batch: Batch) -> Tensor | Terms:
        return self.alignment(batch)


def transferability(logits: Tensor, d: Tensor, options: Options, side: str) -> Tensor:
    """UAN's raw w_s or w_t, by `side`, with either ingredient left out for an ablation."""
    temperature = options.source_temperature if side == "source" else 1.0
    H = losses.normalised_entropy(logits, temperature) * options.weigh_by_entropy
    weight = losses.source_weight if side == "source" else losses.target_weight
    return weight(H, d * options.weigh_by_similarity)


class UAN(DANN):
    """The Universal Adaptation Network: DANN, aligning only the examples that seem shared."""

    name = "uan"

    def setup(self, options: Options, n_classes: int) -> None:
        super().setup(options, n_classes)
        self.D_prime = Discriminator.like(options)

    def loss(self, batch: Batch) -> Terms:
        options = self.options
        # D′ only measures. Detaching keeps F from learning to fool it.
        features = torch.cat([batch.source_features, batch.target_features]).detach()
        source_score, target_score = self.D_prime(features).float().chunk(2)
        w_s = transferability(batch.source_logits, source_score.sigmoid(), options, "source")
        w_t = transferability(batch.target_logits, target_score.sigmoid(), options, "target")
        batch.shared = losses.rescale_weights(w_t)
        return {
            "E_D": self.alignment(
                batch,
                losses.rescale_weights(w_s) if options.source_weighting else 1,
                batch.shared if options.target_weighting else 1,
            ),
            "E_D_prime": losses.domain_loss(source_score, target_score),
        }


def _has_uan(method: nn.Module) -> bool:
    return any(isinstance(part, UAN) for part in method.modules())


class Sum(Method):
    """Several methods at once: their terms add."""

    def __init__(self, methods: list[Method]) -> None:
        super().__init__()
        self.methods = nn.ModuleList(methods)

    @property
    def name(self) -> str:
        return "+".join(str(method.name) for method in self.methods)

    def loss(self, batch: Batch) -> Terms:
        terms: Terms = {}
        # UAN goes first, so that the others can read its weights.
        for method in sorted(self.methods, key=lambda method: not _has_uan(method)):
            for name, term in method(batch).items():
                terms[name] = terms[name] + term if name in terms else term
        return terms


BUILT_IN = {"source_only": SourceOnly, "mcc": MCC, "dann": DANN, "uan": UAN}


def as_method(method: Method | str) -> Method:
    """A method from its name, such as "dann+mcc". A `Method` is returned as it is."""
    if isinstance(method, Method):
        return method
    if not isinstance(method, str):
        raise DalabError(f"A method is a name or an instance of dalab.Method, not {method!r}.")
    terms: list[Method] = [BUILT_IN[term]() for term in method_terms(method)]
    return terms[0] if len(terms) == 1 else Sum(terms)


def set_up(method: Method, options: Options, n_classes: int) -> None:
    """Hand the options to a method and to each of its terms."""
    for part in list(method.modules()):
        if isinstance(part, Method):
            part.options = options
            part.setup(options, n_classes)
