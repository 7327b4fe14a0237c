"""The one training loop, for every method and every kind of input.

It is given source inputs, source labels and target inputs. Target labels never come this far.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dalab.config import Options
from dalab.data.batches import Batches
from dalab.errors import Diverged
from dalab.methods import Batch, Method, Terms
from dalab.networks import Model
from dalab.runtime import Runtime


class Objective(nn.Module):
    """Everything that one step minimises: the source cross-entropy and the method's terms."""

    def __init__(self, model: Model, method: Method, gather: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.model, self.method = model, method
        self.gather = gather  # the identity, unless several processes share the batch

    def forward(self, x_s: Tensor, y_s: Tensor, x_t: Tensor, progress: Tensor) -> Terms:
        options = self.method.options
        if options.joint_forward:
            features, logits = self.model(torch.cat([x_s, x_t]))
            (f_s, f_t), (z_s, z_t) = features.chunk(2), logits.chunk(2)
        else:
            (f_s, z_s), (f_t, z_t) = self.model(x_s), self.model(x_t)
        z_t = self.model.without_absent(z_t)
        f_s, z_s, y_s, f_t, z_t = map(self.gather, (f_s, z_s.float(), y_s, f_t, z_t.float()))
        E_G = cross_entropy(z_s, y_s, label_smoothing=options.label_smoothing)
        batch = Batch(f_s, z_s, y_s, f_t, z_t, progress, self.model.present.float().mean())
        return {"cross_entropy": E_G} | self.method(batch)


@dataclass
class State:
    """All that changes during training: what a checkpoint has to hold."""

    objective: Objective
    optimizer: torch.optim.SGD
    step: int = 0  # how many steps are done
    history: dict[str, Tensor] = field(default_factory=dict)  # a value of each term for each step

    def record(self, name: str, step: int, value: Tensor) -> None:
        if name not in self.history:
            steps = self.objective.method.options.steps
            self.history[name] = torch.full((steps,), torch.nan, device=value.device)
        self.history[name][step] = value.detach()

    def check_finite(self) -> None:
        """Reading a loss makes the host wait for the device, so this is not done at every step."""
        diverged = (~self.history["loss"][: self.step].isfinite()).nonzero()
        if len(diverged) or not all(p.isfinite().all() for p in self.objective.parameters()):
            step = int(diverged[0]) + 1 if len(diverged) else self.step
            raise Diverged(
                f"Training diverged at step {step}: the loss is no longer finite. No result was "
                "saved. Try a lower lr, mu or lam."
            )


def start(model: Model, method: Method, pretrained: bool, runtime: Runtime) -> State:
    """The state before the first step."""
    objective = Objective(model, method, runtime.gather)
    runtime.place(objective)
    fresh = [*model.bottleneck.parameters(), *model.G.parameters(), *method.parameters()]
    groups = [
        # A pretrained backbone is nearly right already, so it learns at a tenth of the rate.
        {"params": list(model.backbone.parameters()), "lr_scale": 0.1 if pretrained else 1.0},
        {"params": fresh, "lr_scale": 1.0},
    ]
    return State(objective, runtime.sgd(groups, method.options.weight_decay))


def learning_rate(options: Options, step: int) -> float:
    """Both papers' schedule."""
    return options.lr * (1 + options.lr_decay * step / options.steps) ** -0.75


def steps(
    state: State, source: Batches, labels: Batches, target: Batches, runtime: Runtime
) -> Iterator[int]:
    """Train from where `state` stands to the last step, yielding the count after each step."""
    options = state.objective.method.options
    objective = runtime.accelerate(state.objective.train(), compile=options.compile is True)
    progress = torch.arange(options.steps, device=runtime.device) / options.steps

    for step in range(state.step, options.steps):
        # Each step has its own seed, so neither a restart nor an observer can change the run.
        runtime.seed(options.seed, step + 1, runtime.rank)
        for group in state.optimizer.param_groups:
            group["lr"] = group["lr_scale"] * learning_rate(options, step)

        x_s, y_s, x_t = source[step], labels[step], target[step]
        with runtime.autocast():
            terms = objective(x_s, y_s, x_t, progress[step].clone())
        loss = torch.stack(list(terms.values())).sum()
        runtime.descend(loss, state.optimizer)

        for name, value in (terms | {"loss": loss}).items():
            state.record(name, step, value)
        state.step = step + 1
        yield state.step
