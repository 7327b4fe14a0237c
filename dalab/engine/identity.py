"""What a module of the user's computes, in a form that can be compared or hashed."""

import hashlib
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import nn

from dalab.data.storage import fingerprint

LIBRARIES = {"builtins", "dalab", "timm", "torch", "torchvision"}  # known by name and version


@cache
def package_code() -> str:
    """Changes with any edit to the parts of dalab that can change a result."""
    package = Path(__file__).parent.parent
    shown = ("plot", "course", "cli.py", "analysis.py")
    files = (
        f for f in sorted(package.rglob("*.py")) if f.relative_to(package).parts[0] not in shown
    )
    return fingerprint([file.read_text("utf-8") for file in files])


def weights(module: nn.Module) -> str:
    """Changes with a module's layers or weights."""
    digest = hashlib.sha256(repr(module).encode())
    for tensor in module.state_dict().values():
        digest.update(tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy())
    return digest.hexdigest()


def behaviour(value: Any, above: tuple[int, ...] = ()) -> Any:
    """The code and the attributes of a value, and of whatever of the user's it refers to.

    It reads compiled code, because a class typed into a notebook has no source file.
    """
    if id(value) in above:
        return "itself"

    def each(parts: Any) -> list[Any]:
        return [behaviour(part, (*above, id(value))) for part in parts]

    match value:
        case None | bool() | int() | float() | str():
            return value
        case list() | tuple():
            return each(value)
        case dict():  # torch keeps hooks under numbers that differ from one process to the next
            return each((key if isinstance(key, str) else 0, item) for key, item in value.items())
        case torch.Tensor():
            return hashlib.sha256(value.detach().cpu().double().numpy().tobytes()).hexdigest()
        case CodeType():
            return [value.co_code.hex(), value.co_names, each(value.co_consts)]
        case FunctionType() | type() if str(value.__module__).partition(".")[0] in LIBRARIES:
            return value.__qualname__
        case FunctionType():
            used = [value.__globals__.get(name) for name in value.__code__.co_names]
            enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
            return each([value.__code__, value.__defaults__, used, enclosed])
        case type():
            body = {k: v for k, v in vars(value).items() if k == "__init__" or k[:2] != "__"}
            return each([value.__name__, body, value.__bases__])
        case nn.Module():
            return each([type(value), {k: v for k, v in vars(value).items() if k != "training"}])
        case property() | staticmethod() | classmethod():
            return each([value.fget if isinstance(value, property) else value.__func__])
    return (
        value.tolist()
        if hasattr(value, "tolist") and hasattr(value, "dtype")
        else type(value).__name__
    )
