"""`sage-bench list`."""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from sage_bench.cli import terminal
from sage_bench.cli.terminal import Plugins

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo
    from rich.table import Table

    from sage_bench.plugins.registry import Registered


def list_methods(
    kind: Annotated[
        str | None,
        typer.Argument(
            help="datasets, attacks, defenses, strategies, selectors, models or tracks; or one "
            "method's name, to see what its parameters mean."
        ),
    ] = None,
    plugins: Plugins = None,
) -> None:
    """Show the methods that a suite can use, with their parameters and defaults."""
    from sage_bench.plugins.registry import Registry, kind_named

    registry, console = Registry(plugins or ()), terminal.console()
    everything = [method for methods in registry.methods.values() for method in methods.values()]
    if named := [method for method in everything if method.name == kind]:
        for method in named:
            heading = f"{method.name}, one of the {method.kind} of {method.package}"
            console.print(heading, inspect.cleandoc(method.cls.__doc__ or ""), sep="\n\n")
            console.print(_parameters(method) if method.cls.model_fields else "\nNo parameters.")
    else:
        names = [method.name for method in everything]
        for name in [kind_named(kind, names)] if kind else registry.methods:
            console.print(_overview(name, registry.methods[name].values()))
    for problem in registry.broken:
        terminal.complain(f"warning: {problem}")


def _overview(kind: str, methods: Iterable[Registered]) -> Table:
    from rich.text import Text

    table = _table(kind.capitalize(), "Package", "Summary and parameters")
    for method in methods:
        parameters = ", ".join(_default(*field) for field in method.cls.model_fields.items())
        lines = [Text(method.summary), Text(parameters, "dim")]
        table.add_row(method.name, method.package, Text("\n").join(filter(None, lines)))
    return table


def _parameters(method: Registered) -> Table:
    table = _table("Parameter", "Meaning")
    for key, field in method.cls.model_fields.items():
        table.add_row(_default(key, field), " ".join((field.description or "").split()))
    return table


def _table(*headings: str) -> Table:
    """Only its last column wraps."""
    from rich import box
    from rich.table import Column, Table

    whole = (Column(heading, no_wrap=True) for heading in headings[:-1])
    return Table(*whole, Column(headings[-1], overflow="fold"), box=box.SIMPLE)


def _default(key: str, field: FieldInfo) -> str:
    from pydantic_core import to_jsonable_python

    default = field.get_default(call_default_factory=True)
    if field.is_required() or default is None:
        return f"{key} ({'required' if field.is_required() else 'unset'})"
    return f"{key}={json.dumps(to_jsonable_python(default))}"
