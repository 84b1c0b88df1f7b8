"""The `sage-bench` command. Each command's module parses, calls and prints.

They import the rest of the package only inside the command, so that `--help` is quick.
"""

import sys
import traceback
from typing import Annotated

import typer

from sage_bench.cli import (
    authoring,
    cache,
    data,
    guard,
    init,
    leaderboard,
    listing,
    report,
    run,
    terminal,
)

app = typer.Typer(
    help="Find out which defense holds against adversarial network traffic.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(init.init)
app.command()(run.run)
app.command()(guard.export)
app.command()(guard.predict)
app.command()(report.report)
app.command()(leaderboard.leaderboard)
app.command("list")(listing.list_methods)
app.add_typer(data.app, name="data")
app.command()(authoring.new_plugin)
app.command()(authoring.check)
app.command()(cache.cache)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"sage-bench {version('sage-bench')}")
        raise typer.Exit


@app.callback()
def options(
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks.")] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    terminal.debug = debug


def main(arguments: list[str] | None = None) -> None:
    """Run a command. An error is one message, and `--debug` may stand anywhere."""
    words = sys.argv[1:] if arguments is None else arguments
    debug_first = sorted(words, key=lambda word: word != "--debug")
    try:
        app(debug_first, prog_name="sage-bench")
    except Exception as error:
        from sage_bench.errors import InputError, MethodError, StorageError, describe

        if terminal.debug:
            traceback.print_exc()
        expected = isinstance(error, InputError | MethodError | StorageError)
        terminal.complain(f"error: {describe(error)}{'' if expected else ' (--debug shows where)'}")
        sys.exit(2 if isinstance(error, InputError) else 1)
