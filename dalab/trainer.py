"""A planned run's data, networks and batches: all that goes into the loop, and what comes out.

It is handed the source's labels only, and the target in an order that tells nothing of its labels.
"""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dalab import absence, diagnostics, training
from dalab.data.batches import Batches, draw_rows, held_out, in_pairs
from dalab.geometry import class_means, other_neighbours, thinned, unit, usable_neighbours
from dalab.inputs import Inputs
from dalab.methods import UAN, set_up
from dalab.planning import Plan
from dalab.predictor import Predictor, build_model, fit_domain_similarity
from dalab.preparation import Preparation
from dalab.runtime import recompute_first_stage

NEIGHBOURS = 3  # each target example is paired with one of this many, for the agreement term


class Trainer:
    def __init__(self, plan: Plan, source: Inputs, labels: Tensor, target: Inputs) -> None:
        self.options, self.runtime, self.labels = plan.options, plan.runtime, labels
        self.held_out = held_out(labels, self.options.validation, self.options.seed)
        self.raw = self.inputs = {"source": source, "target": target}
        self.K, self.width = int(labels.max()) + 1, 0
        self.preparation: Preparation | None = None
        self.prototypes: Tensor | None = None
        self.runtime.seed(self.options.seed)
        if isinstance(source, Tensor) and isinstance(target, Tensor):
            self._prepare(source, target)

        model = build_model(self.options, self.width, self.K, plan.own)
        if self.options.head == "cosine" and self.prototypes is not None:
            model.start_from(self.prototypes)
        if plan.regime == "pretrained" and self.runtime.device.type == "cpu":
            recompute_first_stage(model.backbone.get_submodule("network"))
        set_up(plan.method, self.options, self.K)
        self.state = training.start(model, plan.method, plan.regime == "pretrained", self.runtime)

    def _prepare(self, source: Tensor, target: Tensor) -> None:
        kept = ~self.held_out
        self.preparation = Preparation(self.options)
        self.preparation.fit(source[kept], self.labels[kept], target)
        source, target = self.preparation(source, "source"), self.preparation(target, "target")
        self.inputs, self.width = {"source": source, "target": target}, self.preparation.width
        if self.options.prepare == "sphere":
            self.prototypes = unit(class_means(source[kept], self.labels[kept], self.K))

    def _batches(self) -> tuple[Batches, Batches, Batches]:
        """The source's inputs, the source's labels and the target's inputs, for every step."""
        options, runtime = self.options, self.runtime
        source, target = self.inputs.values()
        shape, trained_on = (options.steps, options.batch_size), (~self.held_out).nonzero()[:, 0]
        balance_by = self.labels[trained_on] if options.balanced else None
        source_rows = draw_rows(trained_on, *shape, 2 * options.seed, balance_by)
        target_rows = draw_rows(torch.arange(len(target)), *shape, 2 * options.seed + 1)
        if options.agreement and isinstance(target, Tensor):
            k = usable_neighbours(NEIGHBOURS, len(target), self.K)
            target_rows = in_pairs(target_rows, other_neighbours(unit(target), k), options.seed)
        if isinstance(source, Tensor) and isinstance(target, Tensor):
            # Once, and not in every step as autocast would.
            source, target = source.to(runtime.dtype), target.to(runtime.dtype)
        return (
            Batches(source, runtime.share(source_rows), runtime.device, options.augment),
            Batches(self.labels, runtime.share(source_rows), runtime.device),
            Batches(target, runtime.share(target_rows), runtime.device, options.augment),
        )

    def steps(self) -> Iterator[int]:
        """The loop, with our test for absent classes between its steps."""
        tests = absence.steps_to_test(self.options, frozen=self.prototypes is not None)
        for step in training.steps(self.state, *self._batches(), self.runtime):
            if step in tests:
                absent = self.runtime.from_leader(self._seem_absent)
                self.state.objective.model.present.copy_(
                    absence.still_present(absent, self.options)
                )
            yield step

    def _predictor(self) -> Predictor:
        """A copy of the model as it stands, so that looking at it changes nothing."""
        return Predictor(copy.deepcopy(self.state.objective.model), self.preparation, self.options)

    def logits(self, side: str, most: int | None = None) -> Tensor:
        """The model's logits as it stands, on all of one side or on an even sample of it."""
        inputs, predictor = self.inputs[side], self._predictor()
        rows = thinned(torch.arange(len(inputs)), most or len(inputs))
        sample = inputs[rows] if isinstance(inputs, Tensor) else inputs.take(rows)
        return predictor.classify(predictor.embed(sample, self.runtime), side)[1]

    def _seem_absent(self) -> Tensor:
        logits, target = self.logits("target", absence.SAMPLE), self.inputs["target"]
        if self.prototypes is not None and isinstance(target, Tensor):
            return absence.seem_absent(logits, thinned(target, absence.SAMPLE) @ self.prototypes.T)
        # A class that fails the test on the source too is not absent: it is not learned yet.
        not_learned = absence.seem_absent(self.logits("source", absence.SAMPLE))
        return absence.seem_absent(logits) & ~not_learned

    def finish(self) -> tuple[Predictor, dict[str, Tensor], dict[str, Tensor], dict[str, Any]]:
        """The predictor as it stands, its readouts of source and target, and the diagnostics."""
        predictor, method = self._predictor(), self.state.objective.method
        embedded = {side: predictor.embed(x, self.runtime) for side, x in self.inputs.items()}
        f_t, z_t = predictor.classify(embedded["target"], "target")
        self.runtime.seed(self.options.seed)
        if uan := next((part for part in method.modules() if isinstance(part, UAN)), None):
            D_prime = uan.D_prime
        else:
            f_s, _ = predictor.classify(embedded["source"], "source")
            D_prime = fit_domain_similarity(f_s, f_t, self.options)
        predictor.D_prime.load_state_dict(D_prime.state_dict())
        predictor.familiarity.fit(
            embedded["source"], self.labels, embedded["target"], z_t.argmax(1)
        )
        source, target = (predictor.read(x, side) for side, x in embedded.items())

        # Frozen features are the same for every run, which makes them the better yardstick.
        x_s, x_t = (x if isinstance(x, Tensor) else embedded[side] for side, x in self.raw.items())
        right = (source["logits"].argmax(dim=1) == self.labels)[self.held_out].float()
        unfamiliar = target["familiarity"] < predictor.familiarity.threshold
        absent = ~predictor.model.present | predictor.familiarity.unclaimed
        found = {
            "domain_gap": diagnostics.domain_gap(x_s, self.labels, x_t),
            "unknown_share": float(unfamiliar.float().mean()),
            "absent_classes": absent.nonzero()[:, 0].tolist(),
            "source_accuracy": float(right.mean()) if len(right) else None,
        } | diagnostics.of_predictions(x_t, target["logits"], target["rejected"])
        return predictor, source, target, found
