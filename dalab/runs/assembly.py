"""The parts put together: data and networks go into the loop, and a predictor comes out.

Of the target's labels, only those that a person checked come this far.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from dalab import losses, training
from dalab.auto import space
from dalab.auto.adapter import Adapter
from dalab.auto.method import Auto, CosineClassifier, evidence
from dalab.config import Settings
from dalab.data.batches import draw_rows, reader
from dalab.engine.features import Inputs
from dalab.engine.runtime import Runtime, in_chunks, recompute_first_stage
from dalab.engine.scaling import Scaling
from dalab.methods import UAN, Method, set_up, terms_of
from dalab.networks import DomainSimilarity, Model
from dalab.recipes import AUTO_HEAD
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
        self.adapter: Adapter | None = None
        runtime.seed(options.seed)
        x, K = data.inputs, data.n_classes
        self.width = x.shape[1] if isinstance(x, Tensor) else 0
        self.scaling = build_scaling(options, self.width)
        if isinstance(self.scaling, Scaling):
            self.scaling.fit(x[data.source])
        self.inputs = self.scaling(x)

        if options.method == "auto" and options.regime == "frozen":
            model, method = self._start_auto()
        else:
            model = build_model(options, self.width, K, own)
        if options.regime == "pretrained" and runtime.device.type == "cpu":
            recompute_first_stage(model.backbone.get_submodule("network"))
        set_up(method, self.options, K)
        objective = training.Objective(model, method, self.runtime.gather)
        self.runtime.place(objective)
        self.state = training.start(objective)

    def _start_auto(self) -> tuple[Model, Method]:
        """Move the features, and put the classifier at the class means."""
        data, x, adapter = self.data, self.inputs, Adapter()
        source, target = x[data.source], x[data.target]
        adapter.fit(source, data.labels[data.source], target, data.checked, self.options.bottleneck)
        self.adapter = adapter
        whole_source = x[torch.arange(len(data.labels))]
        self.inputs = torch.cat([adapter.whiten(whole_source), adapter(target)[0]])
        # The backbone has done its work, and what is left is too small to gain from half precision.
        self.runtime = Runtime(self.options.device, "float32")
        lr = self.options.lr * evidence(len(target), data.n_classes)
        mu = self.options.mu if adapter.adapts else 0.0
        self.options = self.options.model_copy(update={"precision": "float32", "lr": lr, "mu": mu})
        trust = 1.0 if (data.checked >= 0).any() else space.PRIOR  # labels firm up the counts
        G = CosineClassifier(adapter.prototypes, adapter.counts, trust)
        return Model(nn.Identity(), nn.Identity(), G), Auto(G, adapter.anchors[0], adapter.counts)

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

    def _adapt_learned(self, embedded: Tensor) -> "Assembly":
        """`auto` on features that were learned from the source: now they are frozen."""
        processes = self.runtime.world_size
        batch_size = AUTO_HEAD["batch_size"] // processes * processes
        frozen = {"regime": "frozen", "augment": "none", "compile": False, "batch_size": batch_size}
        options = self.options.model_copy(update=AUTO_HEAD | frozen)
        head = Assembly(replace(self.data, inputs=embedded), Method(), options, None, self.runtime)
        head.train()
        return head

    def classify(self) -> tuple[Predictor, Tensor, Readout, Readout]:
        """A copy of the model, its backbone's outputs, and what it says of each side."""
        data, adapter = self.data, self.adapter
        model = copy.deepcopy(self.state.objective.model).eval().cpu()
        embedded = embed(model.backbone, self.scaling(data.inputs), self.runtime)
        if self.options.method == "auto" and adapter is None:
            head = self._adapt_learned(embedded)
            model = Model(model.backbone, nn.Identity(), head.state.objective.model.G)
            adapter = head.adapter
        predictor = Predictor(self.options, self.scaling, model, adapter, data.n_classes)
        x_s, x_t = embedded.split([len(data.labels), len(data.checked)])
        source, target = predictor.classify(x_s, "source"), predictor.classify(x_t, "target")
        return predictor, embedded, source, target

    def target_logits(self) -> Tensor:
        """What the model now says of the target. Only `auto` has to read the source for that."""
        if self.options.method == "auto":
            return self.classify()[3]["logits"]
        model, x = copy.deepcopy(self.state.objective.model).eval().cpu(), self.inputs
        x_t = x[self.data.target] if isinstance(x, Tensor) else x.take(self.data.target)
        head = nn.Sequential(model.bottleneck, model.G)
        return in_chunks(head, embed(model.backbone, x_t, self.runtime))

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
