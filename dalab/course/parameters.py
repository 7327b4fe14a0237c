"""Check parameters. papermill only warns of a misspelt one, and "false" stays text."""

import ast
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from dalab.errors import DalabError, unknown

INJECTED = "# Parameters\n"  # how papermill begins the cell that it adds


def assigned(cell: str) -> dict[str, Any]:
    """The names and plain values that a parameters cell assigns."""
    values = {}
    for statement in ast.parse(cell).body:
        if isinstance(statement, ast.Assign):
            values[ast.unparse(statement.targets[0])] = ast.literal_eval(statement.value)
    return values


def checked(given: Mapping[str, Any], declared: Mapping[str, Any]) -> dict[str, Any]:
    """The given values, each as the type of its declared default."""
    values = {}
    for name, value in given.items():
        if name not in declared:
            raise unknown("parameter", name, declared)
        default = declared[name]
        if isinstance(default, bool | int | float):
            try:
                value = TypeAdapter(type(default)).validate_python(value)
            except ValidationError as error:
                raise DalabError(
                    f"{name} cannot be {value!r}. {error.errors()[0]['msg']}."
                ) from None
        values[name] = None if value == "None" else value
    return values


def check_namespace(namespace: dict[str, Any]) -> None:
    """Check what papermill injected into a running notebook, and correct the values' types."""
    cells = namespace.get("In", [])  # IPython's record of the cells run so far
    for before, cell in zip(cells, cells[1:], strict=False):  # noqa: RUF007
        if cell.startswith(INJECTED):
            namespace.update(checked(assigned(cell), assigned(before)))
