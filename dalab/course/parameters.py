"""Check parameters. papermill only warns of a misspelt one, and "false" stays text."""

import ast
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import PositiveInt

from dalab.config import as_type
from dalab.errors import unknown

INJECTED = "# Parameters\n"  # how papermill begins the cell that it adds
CHECKED_TYPES = {"bool": bool, "int": int, "float": float}


class Parameter(NamedTuple):
    default: Any
    type_name: str  # the annotation, as in `n_seeds: int = None`, or else the default's type


def declared_in(cell: str) -> dict[str, Parameter]:
    """The parameters that a cell of plain assignments declares."""
    declared = {}
    for statement in ast.parse(cell).body:
        match statement:
            case ast.Assign([ast.Name(name)], value):
                default = ast.literal_eval(value)
                declared[name] = Parameter(default, type(default).__name__)
            case ast.AnnAssign(ast.Name(name), annotation, ast.expr() as value):
                declared[name] = Parameter(ast.literal_eval(value), ast.unparse(annotation))
    return declared


def checked(given: Mapping[str, Any], declared: Mapping[str, Parameter]) -> dict[str, Any]:
    """The given values of the declared parameters, each as its type. `n_...` is a count."""
    values = {
        name: None if given[name] == "None" else given[name] for name in declared if name in given
    }
    for name, value in values.items():
        default, type_name = declared[name]
        if type_name not in CHECKED_TYPES or (value is None and default is None):
            continue
        is_count = type_name == "int" and name.startswith("n_")
        values[name] = as_type(name, value, PositiveInt if is_count else CHECKED_TYPES[type_name])
    return values


def check_namespace(namespace: dict[str, Any]) -> None:
    """Check the values that papermill's cell has just set, and correct their types."""
    history = namespace.get("In", [])  # IPython's record: "", then each cell run, then this one
    if len(history) < 4 or not history[-2].startswith(INJECTED):
        return
    defaults_cell, last_cell = history[-3:-1]
    try:
        declared = declared_in(defaults_cell)
    except (ValueError, SyntaxError):  # not a parameters cell, so the next was not papermill's
        return
    given = {name: namespace[name] for name in re.findall(r"^(\w+) *[:=]", last_cell, re.MULTILINE)}
    if defaults_cell.startswith(INJECTED) and declared.keys() <= given.keys():
        return  # one cell with that heading, edited and run again
    # papermill starts a fresh kernel. Later on, a new name is one that the reader has added.
    if len(history) == 4 and declared and (misspelt := given.keys() - declared.keys()):
        raise unknown("parameter", min(misspelt), declared)
    namespace.update(checked(given, declared))
