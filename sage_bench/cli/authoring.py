"""`sage-bench new-plugin` and `sage-bench check`."""

import traceback
from pathlib import Path
from typing import Annotated

import typer

from sage_bench.cli import terminal
from sage_bench.cli.terminal import DataDir, Plugins


def new_plugin(
    name: Annotated[Path, typer.Argument(help="The folder to write, and the method's name.")],
    kind: Annotated[
        str, typer.Option(help="dataset, attack, defense, strategy, selector, model or track")
    ],
) -> None:
    """Write an installable package with a small working method, a test and a suite."""
    from sage_bench.cli import scaffold
    from sage_bench.plugins.registry import kind_named

    for file in scaffold.new_plugin(name, kind_named(kind)):
        terminal.say(f"Wrote {file}")
    terminal.say(f"\nNext:\n  pip install -e {name}/\n  sage-bench check {name.name}")
    terminal.say(f"  sage-bench run {name / 'suite.toml'}")


def check(
    name: Annotated[str, typer.Argument(help="A method's registered name.")],
    plugins: Plugins = None,
    parameters: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A parameter. Repeatable."),
    ] = None,
    data_dir: DataDir = None,
) -> None:
    """Check that a method keeps its contract."""
    from sage_bench import testing
    from sage_bench.plugins.registry import Registry

    values = terminal.settings(None, parameters)
    registry, console, failed = Registry(plugins or ()), terminal.console(), 0
    for method in registry.find(name):
        instance = method.cls.parse(values, f"{name} (give parameters with --set)")
        checks = testing.checks(instance, data_dir, registry)
        instance.files(checks[0].trial.folder)
        console.print(f"{name}, one of the {method.kind} of {method.package}")
        for one in checks:
            try:
                one()
                console.print(f"  ok      {one.name}", style="green")
            except testing.CheckError as error:
                failed += 1
                console.print(f"  FAILED  {one.name}: {error}", style="red", soft_wrap=True)
                if terminal.debug:
                    traceback.print_exc()
    if failed:
        terminal.complain(f"error: {name} failed {failed} of its checks.")
        raise typer.Exit(1)
    console.print("All checks passed.")
