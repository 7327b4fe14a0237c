"""From a method's name to the method, and back. The name says what the method is."""

import ast
import importlib
import sys
from pathlib import Path
from typing import Any

from dalab.errors import DalabError
from dalab.methods import PAPERS, Method, SourceOnly, Sum, terms_of
from dalab.recipes import method_terms

_NAMES = {method: name for name, method in PAPERS.items()}


def _imported(term: str) -> Method:
    """A method from "module:Class" or "module:Class(weight=0.3)"."""
    module, _, call = term.partition(":")
    if str(Path.cwd()) not in sys.path:  # as Python itself does, but not an installed command
        sys.path.append(str(Path.cwd()))
    try:
        parsed: Any = ast.parse(call if "(" in call else f"{call}()", mode="eval").body
        values = [ast.literal_eval(value) for value in parsed.args]
        named = {each.arg: ast.literal_eval(each.value) for each in parsed.keywords}
        found = getattr(importlib.import_module(module), parsed.func.id)
        if not (isinstance(found, type) and issubclass(found, Method)):
            raise TypeError("it is not a subclass of dalab.Method")
        return found(*values, **named)
    except (ImportError, AttributeError, SyntaxError, TypeError, ValueError) as error:
        raise DalabError(
            f"Cannot make the method {term!r}: {error}. Write module:Class or "
            "module:Class(weight=0.3), for a module that is installed or in the working folder."
        ) from None


def as_method(method: Method | str) -> Method:
    """The method that trains the network: for `auto`, which adapts afterwards, source-only."""
    if isinstance(method, Method):
        return method
    if not isinstance(method, str):
        raise DalabError(f"A method is a name or an instance of dalab.Method, not {method!r}.")
    terms = [
        _imported(term) if ":" in term else PAPERS.get(term, SourceOnly)()
        for term in method_terms(method)
    ]
    return terms[0] if len(terms) == 1 else Sum(terms)


def hyperparameters(term: Method) -> dict[str, Any]:
    """The plain values among a method's own attributes, whether set in its class or on it."""

    def is_plain(value: Any) -> bool:
        if isinstance(value, list | tuple | dict):
            return all(map(is_plain, value.values() if isinstance(value, dict) else value))
        return isinstance(value, int | float | str | None)

    names = set(dir(term)) - set(dir(Method())) - {"options"}
    return {
        n: getattr(term, n) for n in sorted(names) if n[0] != "_" and is_plain(getattr(term, n))
    }


def name_of(method: Method | str) -> str:
    """A paper's name is kept for the paper's own class. Any other reads "module:Class(...)"."""
    if isinstance(method, str) and ":" not in method:
        return "+".join(method_terms(method))
    names = []
    for term in terms_of(as_method(method)):
        values = ", ".join(f"{name}={value!r}" for name, value in hyperparameters(term).items())
        own = f"{type(term).__module__}:{type(term).__name__}" + (f"({values})" if values else "")
        names.append(_NAMES.get(type(term), own))
    return "+".join(names)
