"""Device, precision, compilation and processes: all that makes the loop fast, kept out of it."""

import os
import shutil
import sysconfig
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from dalab.errors import DalabError, DalabWarning
from dalab.networks import ScaleGradient

COMPILE_FROM_STEPS = 3000  # compiling a backbone takes a minute or two, which a GPU must earn back


@cache
def _gpu_works() -> bool:
    """torch counts a GPU even if its driver, or the card itself, is too old to use."""
    try:
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        warnings.warn(f"The GPU cannot be used, so the CPU is: {cause}", DalabWarning, stacklevel=2)
        return False
    return True


def choose_device(name: str = "auto") -> torch.device:
    """CUDA, then MPS, then the CPU. Under torchrun each process takes its own GPU."""
    if name == "auto":
        name = os.environ.get("DALAB_DEVICE") or name
    gpus = 0 if name == "cpu" else torch.cuda.device_count()
    available = [f"cuda:{index}" for index in range(gpus) if _gpu_works()]
    available += ["mps"] if torch.backends.mps.is_available() else []
    available += ["cpu"]
    if name == "auto":
        name = available[0].removesuffix(":0")
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    if name not in available:
        raise DalabError(
            f"The device {name!r} is not available here. Use 'auto', or one of: "
            f"{', '.join(available)}."
        )
    return torch.device(name)


def fastest_precision(device: torch.device) -> str:
    """Half precision only where the hardware has it: emulation is slower than float32."""
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.get_device_capability(device)[0] >= 8 else "float16"
    # oneDNN's own test also passes on older AVX-512 processors, which emulate.
    native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return "bfloat16" if device.type == "cpu" and native else "float32"


def repays_compiling(device: torch.device, steps: int) -> bool:
    """Never on a CPU, where compiled steps are no faster. Triton needs a C compiler and Volta."""
    if device.type != "cuda" or steps < COMPILE_FROM_STEPS:
        return False
    headers = Path(sysconfig.get_path("include"), "Python.h")
    has_tools = all([find_spec("triton"), shutil.which("gcc"), headers.exists()])
    return has_tools and torch.cuda.get_device_capability(device)[0] >= 7


@contextmanager
def process_group(device: str) -> Iterator[bool]:
    """Join the other processes, if torchrun started this one. Yields whether it leads them."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield True
        return
    chosen = choose_device(device)
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
    dist.init_process_group("nccl" if chosen.type == "cuda" else "gloo")
    try:
        yield dist.get_rank() == 0
    finally:
        dist.destroy_process_group()


class Runtime:
    """Where, and in what precision, one process does its share of the work."""

    def __init__(self, device: str = "auto", precision: str = "auto") -> None:
        self.device = choose_device(device)
        self.precision = fastest_precision(self.device) if precision == "auto" else precision
        self.dtype: torch.dtype = getattr(torch, self.precision)
        joined = dist.is_available() and dist.is_initialized()
        self.rank, self.world_size = (dist.get_rank(), dist.get_world_size()) if joined else (0, 1)

    @classmethod
    def like(cls, device: str, precision: str) -> "Runtime":
        """As near as this machine comes to the one that a run was trained on."""
        try:
            here = choose_device(device)
        except DalabError:
            here = choose_device()
        return cls(str(here), "float32" if precision == "float32" else "auto")

    def autocast(self) -> AbstractContextManager[Any]:
        half = self.precision != "float32"
        return torch.autocast(self.device.type, self.dtype if half else None, enabled=half)

    @contextmanager
    def own_random_state(self) -> Iterator[None]:
        """Leave the caller's random state as it was."""
        devices = [] if self.device.type == "cpu" else [self.device]
        with torch.random.fork_rng(devices, device_type=self.device.type if devices else "cuda"):
            yield

    def seed(self, *numbers: int) -> None:
        seed = zlib.crc32(repr(numbers).encode())
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):
                torch.cuda.manual_seed(seed)
        elif self.device.type == "mps":
            torch.mps.manual_seed(seed)

    def place(self, module: nn.Module) -> None:
        module.to(self.device)
        # Before torch 2.14, MPS gets BatchNorm's gradients wrong when the channels come last.
        for layer in module.modules() if self.device.type != "mps" else ():
            if isinstance(layer, nn.Conv2d):
                layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def accelerate(self, module: nn.Module, compile: bool) -> Callable[..., Any]:
        """The module as the loop calls it: shared, in mixed precision, and perhaps compiled."""
        forward: Callable[..., Any] = module
        if self.world_size > 1:
            forward = nn.parallel.DistributedDataParallel(module, broadcast_buffers=False)
        if compile:
            torch.compiler.reset()  # torch stops compiling a function after eight versions of it
            graphs = self.device.type == "cuda" and self.world_size == 1
            forward = torch.compile(
                forward, mode="reduce-overhead" if graphs else None, dynamic=False
            )

        def in_mixed_precision(*inputs: Tensor) -> Any:
            with self.autocast():
                return forward(*inputs)

        return in_mixed_precision

    def share(self, rows: Tensor) -> Tensor:
        """This process's part of each global batch (steps x B)."""
        if rows.shape[1] % self.world_size or rows.shape[1] < 2 * self.world_size:
            raise DalabError(
                f"batch_size is the global batch, so {rows.shape[1]} must divide among the "
                f"{self.world_size} processes, with at least 2 examples for each."
            )
        return rows.chunk(self.world_size, dim=1)[self.rank]

    def gather(self, x: Tensor) -> Tensor:
        """The global batch, from each process's part, with gradient."""
        if self.world_size == 1:
            return x
        parts = [torch.empty_like(x) for _ in range(self.world_size)]
        dist.all_gather(parts, x.detach().contiguous())
        # Each process differentiates the global loss by its own part only. Those gradients
        # should add, and DistributedDataParallel will average them, so scale them up to match.
        parts[self.rank] = ScaleGradient.apply(x, self.world_size) if x.requires_grad else x
        return torch.cat(parts)

    def from_leader(self, work: Callable[[], Any]) -> Any:
        """Do something in process 0 alone, and give its result, or its refusal, to all."""
        if self.world_size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.rank == 0:
            try:
                outcome = [work()]
            except DalabError as error:
                outcome = [error]
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], DalabError):
            raise outcome[0]
        return outcome[0]


def in_chunks(function: Callable[[Tensor], Tensor], x: Any, size: int = 256) -> Tensor:
    """Apply a function to the rows of `x`, always `size` rows at a time.

    Kernels are chosen by shape, and round differently. Filling the last batch with copies gives
    an example the very same answer alone as among a thousand.
    """
    last = len(x) - 1
    with torch.no_grad():
        rows = (
            torch.arange(start, start + size).clamp(max=last) for start in range(0, len(x), size)
        )
        return torch.cat([function(x[each]) for each in rows])[: len(x)]
