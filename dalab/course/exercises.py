"""Self-checks: try a reader's answer, and say in a line what is wrong with it."""

import os
import traceback
from collections.abc import Callable, Mapping
from numbers import Number
from typing import Any

import numpy as np
import torch

from dalab.errors import DalabError

NUMERIC = (torch.Tensor, np.ndarray, np.bool_, Number)


class WrongAnswer(DalabError):
    """An exercise's answer failed its self-check."""


def _kind(value: Any) -> str:
    if isinstance(value, NUMERIC):
        shape = tuple(getattr(value, "shape", ()))
        return f"a tensor of shape {shape}" if shape else "a single number"
    if isinstance(value, tuple):
        return f"a tuple ({', '.join(map(_kind, value[:5]))})"
    return "None" if value is None else f"a {type(value).__name__}"


def _same(got: Any, wanted: Any, atol: float) -> bool:
    if _kind(got) != _kind(wanted):
        return False
    if isinstance(wanted, tuple | list):
        pairs = zip(got, wanted, strict=False)
        return len(got) == len(wanted) and all(_same(a, b, atol) for a, b in pairs)
    if isinstance(wanted, NUMERIC):
        got, wanted = (torch.as_tensor(value).double().cpu() for value in (got, wanted))
        return torch.allclose(got, wanted, rtol=1e-4, atol=atol, equal_nan=True)
    return bool(got == wanted)


def expect(
    got: Any, right: Any, hint: str, mistakes: Mapping[str, Any] | None = None, atol: float = 1e-5
) -> None:
    """Compare a result with the right one. `mistakes` maps further hints to wrong results."""
    if _same(got, right, atol):
        return
    for its_hint, mistake in (mistakes or {}).items():
        if _same(got, mistake, atol):
            raise WrongAnswer(its_hint)
    if _kind(got) != _kind(right):
        raise WrongAnswer(f"Expected {_kind(right)}, but got {_kind(got)}.")
    raise WrongAnswer(hint)


def _explanation(name: str, error: Exception) -> str:
    message = str(error).strip().partition("\n")[0][:400]
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_qualname.partition(".")[0] == name:
            return f"{name} raised {type(error).__name__} in line {line}: {message}"
    if isinstance(error, AssertionError | WrongAnswer):
        return message or f"{name} is not right yet."
    return f"Check the arguments of {name}, and the type and shape of its result: {message}"


def self_check(answer: Any) -> Callable[[Callable[[Any], None]], None]:
    """Run the decorated function on an answer, at once. It judges with `expect` or `assert`."""
    written = getattr(answer, "func", answer)  # a functools.partial has no name of its own
    name = getattr(written, "__name__", type(written).__name__)

    def run(check: Callable[[Any], None]) -> None:
        try:
            check(answer)
        except NotImplementedError:
            if "NBGRADER_EXECUTION" in os.environ:  # a cell that does not fail earns its points
                raise WrongAnswer(f"{name} is not solved yet.") from None
            print(f"{name} is not solved yet. The rest of the lesson runs without it.")
        except Exception as error:
            raise WrongAnswer(_explanation(name, error)) from None
        else:
            print(f"{name} is correct.")

    return run
