"""The one training loop, for every method and every kind of input.

It is given source inputs, source labels and target inputs. Target labels never come this far.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dalab.config import Options
from dalab.methods import Batch, Method, Terms
from dalab.networks import Model


class Objective(nn.Module):
    """Everything that one step minimises: the source cross-entropy and the method's terms."""

    def __init__(self, model: Model, method: Method, gather: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.model, self.method = model, method
        self.gather = gather  # the identity, unless several processes share the batch

    def forward(self, x_s: Tensor, y_s: Tensor, x_t: Tensor, progress: Tensor) -> Terms:
        options = self.method.options
        if not self.method.sees_target:
            f_s, z_s = self.model(x_s)
            f_t, z_t = f_s[:0], z_s[:0]
        elif options.joint_forward:
            features, logits = self.model(torch.cat([x_s, x_t]))
            (f_s, f_t), (z_s, z_t) = features.chunk(2), logits.chunk(2)
        else:
            (f_s, z_s), (f_t, z_t) = self.model(x_s), self.model(x_t)
        f_s, z_s, y_s, f_t, z_t = map(self.gather, (f_s, z_s.float(), y_s, f_t, z_t.float()))
        E_G = cross_entropy(z_s, y_s, label_smoothing=options.label_smoothing)
        return {"cross_entropy": E_G} | self.method(Batch(f_s, z_s, y_s, f_t, z_t, progress))


@dataclass
class State:
    """All that changes during training: what a checkpoint has to hold."""

    objective: Objective
    optimizer: torch.optim.SGD
    scaler: torch.amp.GradScaler
    step: int = 0  # how many steps are done
    history: dict[str, Tensor] = field(default_factory=dict)  # a value of each term for each step

    def record(self, name: str, value: Tensor) -> None:
        if name not in self.history:
            steps = self.objective.method.options.steps
            self.history[name] = torch.full((steps,), torch.nan, device=value.device)
        self.history[name][self.step - 1] = value.detach()


def start(objective: Objective) -> State:
    """The state before the first step."""
    model, options = objective.model, objective.method.options
    fresh = [*model.bottleneck.parameters(), *model.G.parameters(), *objective.method.parameters()]
    backbone_scale = 1.0
    if options.regime == "pretrained":
        # It is nearly right already, so the papers' ResNet learns at a tenth of the rate. That
        # would wreck a transformer within a few steps.
        is_delicate = any(isinstance(layer, nn.LayerNorm) for layer in model.backbone.modules())
        backbone_scale = 0.0003 if is_delicate else 0.1
    groups = [
        {"params": list(model.backbone.parameters()), "lr_scale": backbone_scale},
        {"params": fresh, "lr_scale": 1.0},
    ]
    optimizer = torch.optim.SGD(
        groups, momentum=0.9, nesterov=True, weight_decay=options.weight_decay, fused=True
    )
    # The fused kernel would leave these uninitialised if float16 overflowed in the first step.
    for parameter in objective.parameters():
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    # float16 has so narrow a range that small gradients vanish unless the loss is scaled up.
    scaler = torch.amp.GradScaler(fresh[0].device.type, enabled=options.precision == "float16")
    return State(objective, optimizer, scaler)


def learning_rate(options: Options, step: int) -> float:
    """Both papers' schedule."""
    return options.lr * (1 + options.lr_decay * step / options.steps) ** -0.75


def train(
    state: State,
    forward: Callable[..., Terms],
    draw: Callable[[int], tuple[Tensor, Tensor, Tensor]],
    between_steps: Callable[[], None],
) -> None:
    """Train from where `state` stands to the last step.

    `forward` is the objective, in mixed precision and perhaps compiled. `draw` gives a step's
    examples. `between_steps` may look at the state or save it, but changes nothing.
    """
    options, optimizer, scaler = state.objective.method.options, state.optimizer, state.scaler
    state.objective.train()
    for step in range(state.step, options.steps):
        for group in optimizer.param_groups:
            group["lr"] = group["lr_scale"] * learning_rate(options, step)

        x_s, y_s, x_t = draw(step)
        terms = forward(x_s, y_s, x_t, x_s.new_full((), step / options.steps, dtype=torch.float32))
        loss = torch.stack(list(terms.values())).sum()

        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

        state.step = step + 1
        for name, value in (terms | {"loss": loss}).items():
            state.record(name, value)
        between_steps()
