"""`sage-bench list`."""

import json
from typing import Annotated

import typer

from sage_bench.cli import terminal
from sage_bench.cli.terminal import Plugins


def list_methods(
    kind: Annotated[
        str | None, typer.Argument(help="datasets, attacks, defenses, strategies or selectors")
    ] = None,
    plugins: Plugins = None,
) -> None:
    """Show the methods that a suite can use, with their parameters and defaults."""
    from pydantic_core import to_jsonable_python
    from rich import box
    from rich.table import Column, Table
    from rich.text import Text

    from sage_bench.contracts import KINDS
    from sage_bench.registry import Registry, kind_named

    kinds = [kind_named(kind)] if kind else list(KINDS)
    registry, console = Registry(plugins or ()), terminal.console()
    for name in kinds:
        columns = Column(name.capitalize(), no_wrap=True), Column("Package", no_wrap=True)
        table = Table(*columns, Column("Summary and parameters", overflow="fold"), box=box.SIMPLE)
        for method in registry.methods[name].values():
            parameters = []
            for key, field in method.cls.model_fields.items():
                default = field.get_default(call_default_factory=True)
                if field.is_required() or default is None:
                    parameters.append(f"{key} ({'required' if field.is_required() else 'unset'})")
                else:
                    parameters.append(f"{key}={json.dumps(to_jsonable_python(default))}")
            lines = [Text(method.summary), Text(", ".join(parameters), "dim")]
            table.add_row(method.name, method.package, Text("\n").join(filter(None, lines)))
        console.print(table)
    for problem in registry.broken:
        terminal.complain(f"warning: {problem}")
