"""What a module of the user's computes, in a form that can be compared or hashed."""

import hashlib
import sys
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from dalab.data.storage import fingerprint

# Their code is not read: a name is enough.
LIBRARIES = {"dalab", "numpy", "timm", "torch", "torchvision", *sys.stdlib_module_names}


@cache
def package_code() -> str:
    """Changes with any edit to the parts of dalab that can change a result."""
    package = Path(__file__).parent.parent
    files = [f for f in package.rglob("*.py") if f.parent.name not in ("plot", "course")]
    return fingerprint([file.read_text("utf-8") for file in sorted(files)])


def _digest(tensor: torch.Tensor) -> bytes:
    return tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes()


def weights(module: nn.Module) -> str:
    """Changes with a module's layers or weights."""
    digest = hashlib.sha256(repr(module).encode())
    for tensor in module.state_dict().values():
        digest.update(_digest(tensor))
    return digest.hexdigest()


def _is_library(thing: Any) -> bool:
    return str(thing.__module__).partition(".")[0] in LIBRARIES


def _referred_to(function: FunctionType) -> list[Any]:
    """The global and enclosed values that a function uses. Lists are left out: they are logs."""
    names = function.__code__.co_names
    values = [function.__globals__.get(name) for name in names]
    values += [vars(m).get(name) for m in values if isinstance(m, ModuleType) for name in names]
    values += [cell.cell_contents for cell in function.__closure__ or ()]
    return [value for value in values if not isinstance(value, list)]


def behaviour(root: Any) -> str:
    """Changes with an object's code or attributes, or with whatever of the user's it refers to.

    It reads compiled code, because a class typed into a notebook has no source file.
    """
    seen: dict[int, tuple[int, Any]] = {}

    def describe(value: Any) -> Any:
        match value:
            case None | bool() | int() | float() | str():
                return value
            case list() | tuple():
                return [describe(part) for part in value]
            case dict():  # torch numbers its hooks differently in every process
                return describe([(k if isinstance(k, str) else 0, v) for k, v in value.items()])
            case torch.Tensor():
                return hashlib.sha256(_digest(value)).hexdigest()
            case np.ndarray() | np.generic():
                return describe(value.tolist())
            case CodeType():
                return describe([value.co_code.hex(), value.co_names, value.co_consts])
            case FunctionType() | type() if _is_library(value):
                return value.__qualname__
            case _ if id(value) in seen:
                return seen[id(value)][0]
        seen[id(value)] = len(seen), value
        match value:
            case FunctionType():
                return describe([value.__code__, value.__defaults__, _referred_to(value)])
            case property():
                return describe(value.fget)
            case staticmethod() | classmethod():
                return describe(value.__func__)
            case type():
                body = {k: v for k, v in vars(value).items() if k == "__init__" or k[:2] != "__"}
                return describe([value.__name__, body, value.__bases__])
            case _ if isinstance(value, nn.Module) or not _is_library(type(value)):
                attributes = getattr(value, "__dict__", {})
                return describe([type(value), attributes | {"training": None}])
        return getattr(value, "__name__", type(value).__name__)

    return fingerprint(describe(root))
