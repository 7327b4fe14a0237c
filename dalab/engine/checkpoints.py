"""Save a run in progress, so that the same command can carry on after a kill."""

import time
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from dalab.data.storage import atomic
from dalab.engine.runtime import Runtime
from dalab.errors import Diverged
from dalab.training import State

INTERVAL = 20.0  # seconds
MOST_TIME_SAVING = 0.05  # a large checkpoint is written less often


def save_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    # Copies, because safetensors refuses tensors that share memory or are channels-last.
    plain = torch.contiguous_format
    copies = {name: t.detach().cpu().clone(memory_format=plain) for name, t in tensors.items()}
    with atomic(path) as temporary:
        temporary.write_bytes(save(copies))  # save_file would keep colleagues from reading it


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def check_finite(state: State) -> None:
    """Reading a loss makes the host wait for the device, so this is not done at every step."""
    diverged = (~state.history["loss"][: state.step].isfinite()).nonzero()
    if len(diverged) or not all(p.isfinite().all() for p in state.objective.parameters()):
        step = int(diverged[0]) + 1 if len(diverged) else state.step
        raise Diverged(
            f"Training diverged at step {step}: the loss is no longer finite. No result was "
            "saved. Try a lower lr, mu or lam."
        )


class Checkpoints:
    def __init__(self, path: Path, state: State, runtime: Runtime) -> None:
        self.path, self.state, self.runtime = path, state, runtime
        self.due = time.monotonic() + INTERVAL

    def _momenta(self) -> dict[str, Tensor]:
        kept, parameters = self.state.optimizer.state, self.state.objective.named_parameters()
        return {f"momentum.{name}": kept[p]["momentum_buffer"] for name, p in parameters}

    def save_if_due(self) -> None:
        began, state = time.monotonic(), self.state
        if began < self.due or self.runtime.rank != 0:
            return
        check_finite(state)
        tensors = state.objective.state_dict(prefix="weights.") | {"step": torch.tensor(state.step)}
        tensors |= {f"history.{name}": values for name, values in state.history.items()}
        tensors |= self._momenta()
        for name, value in state.scaler.state_dict().items():
            tensors[f"scaler.{name}"] = torch.tensor(value)
        save_tensors(tensors, self.path)
        took = time.monotonic() - began
        self.due = time.monotonic() + max(INTERVAL, took / MOST_TIME_SAVING)

    def resume(self) -> None:
        try:
            state, tensors = self.state, load_file(self.path, device=str(self.runtime.device))
        except (FileNotFoundError, SafetensorError):  # from the first step, the result is the same
            return
        state.objective.load_state_dict(under("weights.", tensors))
        state.step = int(tensors["step"])
        state.history = {name: t.clone() for name, t in under("history.", tensors).items()}
        for name, momentum in self._momenta().items():
            momentum.copy_(tensors[name])
        state.scaler.load_state_dict({n: t.item() for n, t in under("scaler.", tensors).items()})
