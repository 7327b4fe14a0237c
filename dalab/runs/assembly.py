"""The parts put together: data and networks go into the loop, and a predictor comes out.

Of the target's labels, only those that a person checked come this far.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dalab import losses, training
from dalab.config import Settings
from dalab.data.batches import draw_rows, reader
from dalab.engine.features import Inputs
from dalab.engine.runtime import Runtime
from dalab.engine.scaling import Scaling
from dalab.methods import UAN, Method, set_up, terms_of
from dalab.networks import DomainSimilarity, Model
from dalab.runs.predictor import Predictor, Readout, build_model, build_scaling, embed

CHECKED_WEIGHT = 0.5  # of a class's checked examples together, beside its source examples


@dataclass(frozen=True)
class Examples:
    """Both domains' inputs, the source's first. The target's order tells nothing of its labels."""

    inputs: Inputs
    labels: Tensor  # the source's
    held_out: Tensor  # a mask over the source
    checked: Tensor  # for each target example: a class number, UNKNOWN or NOT_CHECKED
    n_classes: int

    @property
    def source(self) -> Tensor:
        """The rows that are trained on."""
        return (~self.held_out).nonzero()[:, 0]

    @property
    def target(self) -> Tensor:
        return len(self.labels) + torch.arange(len(self.checked))

    def sides(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The source's rows of `x`, held-out ones included, and the target's."""
        return x[: len(self.labels)], x[len(self.labels) :]

    def labelled(self) -> tuple[Tensor, Tensor]:
        """The rows that the cross-entropy sees, and their labels.

        Checked examples are few, but of the domain that matters, so they are repeated.
        """
        rows, labels = self.target[self.checked >= 0], self.checked[self.checked >= 0]
        y_s = self.labels[self.source]
        in_source, in_checked = (
            y.bincount(minlength=self.n_classes)[labels] for y in (y_s, labels)
        )
        repeats = (CHECKED_WEIGHT * in_source / in_checked).ceil().long().clamp(min=1)
        return (
            torch.cat([self.source, rows.repeat_interleave(repeats)]),
            torch.cat([y_s, labels.repeat_interleave(repeats)]),
        )


class Assembly:
    """One model and one method, ready to train."""

    def __init__(
        self,
        data: Examples,
        method: Method,
        options: Settings,
        own: nn.Module | None,
        runtime: Runtime,
    ) -> None:
        self.data, self.options, self.runtime = data, options, runtime
        runtime.seed(options.seed)
        x = data.inputs
        self.width = x.shape[1] if isinstance(x, Tensor) else 0
        self.scaling = build_scaling(options, self.width)
        if isinstance(self.scaling, Scaling):
            self.scaling.fit(x[data.source])
        self.inputs = self.scaling(x)

        model, method = self.build(method, own)
        set_up(method, self.options, data.n_classes)
        objective = training.Objective(model, method, self.runtime.gather)
        self.runtime.place(objective)
        self.state = training.start(objective)

    def build(self, method: Method, own: nn.Module | None) -> tuple[Model, Method]:
        return build_model(self.options, self.width, self.data.n_classes, own), method

    def train(self, between_steps: Callable[[], None] = lambda: None) -> None:
        options, runtime, x = self.options, self.runtime, self.inputs
        shape, (rows, labels) = (options.steps, options.batch_size), self.data.labelled()
        balance_by = labels if options.balanced else None
        drawn = runtime.share(
            draw_rows(torch.arange(len(rows)), *shape, 2 * options.seed, balance_by)
        )
        target_rows = runtime.share(draw_rows(self.data.target, *shape, 2 * options.seed + 1))
        if isinstance(x, Tensor):
            x = x.to(runtime.device, runtime.dtype)  # once, and not in every step as autocast would
        x_s = reader(x, rows[drawn], runtime.device, options.augment)
        y_s = reader(labels, drawn, runtime.device)
        x_t = reader(x, target_rows, runtime.device, options.augment)
        sees_target = self.state.objective.method.sees_target

        def draw(step: int) -> tuple[Tensor, Tensor, Tensor]:
            # Each step has its own seed, so neither a restart nor an observer can change the run.
            runtime.seed(options.seed, step + 1, runtime.rank)
            source = x_s(step)
            return source, y_s(step), x_t(step) if sees_target else source[:0]

        forward = runtime.accelerate(self.state.objective, compile=options.compile is True)
        training.train(self.state, forward, draw, between_steps)

    def predictor(self) -> Predictor:
        """With a copy of the model as it stands. It has no D′ or cut yet."""
        model = copy.deepcopy(self.state.objective.model)
        return Predictor(self.options, self.scaling, model, None, self.data.n_classes)

    def classify(self) -> tuple[Predictor, Tensor, Readout, Readout]:
        """A predictor, its backbone's outputs, and what it says of each side."""
        predictor = self.predictor()
        embedded = embed(predictor.model.backbone, self.inputs, self.runtime)
        source, target = map(predictor.head, self.data.sides(embedded))
        return predictor, embedded, source, target

    def target_logits(self) -> Tensor:
        """For a curve, which need not wait for the source to be read as well."""
        predictor, x = self.predictor(), self.inputs
        x_t = x[self.data.target] if isinstance(x, Tensor) else x.take(self.data.target)
        return predictor.head(embed(predictor.model.backbone, x_t, self.runtime))["logits"]

    def domain_similarity(self, source: Readout, target: Readout) -> DomainSimilarity:
        """UAN's own D′. Any other method gets one fitted now, so that every run has d′ and w_t."""
        for term in terms_of(self.state.objective.method):
            if isinstance(term, UAN):
                return term.D_prime
        self.runtime.seed(self.options.seed)
        D_prime = DomainSimilarity(self.data.n_classes, self.options)
        optimizer = torch.optim.Adam(D_prime.parameters(), lr=3e-3, fused=True)
        features, logits = (
            torch.cat([source[name], target[name]]) for name in ("features", "logits")
        )
        source_rows = draw_rows(torch.arange(len(self.data.labels)), 100, 64, 0, self.data.labels)
        for rows in torch.cat([source_rows, draw_rows(self.data.target, 100, 64, 1)], dim=1):
            optimizer.zero_grad()
            losses.domain_loss(*D_prime(features[rows], logits[rows]).chunk(2)).backward()
            optimizer.step()
        return D_prime
