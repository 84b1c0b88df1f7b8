"""`sage-bench report`."""

from pathlib import Path
from typing import Annotated

import typer

from sage_bench.cli import terminal


def report(
    results: Annotated[Path, typer.Argument(help="A results.json, or the folder of a run.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", file_okay=False, help="[default: the folder of RESULTS]"),
    ] = None,
) -> None:
    """Redraw a run's report, figures and CSV and LaTeX tables from its results alone."""
    from sage_bench.data.output import publishing
    from sage_bench.report import show, write
    from sage_bench.report.scores import blaming
    from sage_bench.results import Results

    loaded, console = Results.load(results), terminal.console()
    out = out or (results if results.is_dir() else results.parent)
    with blaming(results), terminal.noting_earlier(out, console):
        with publishing(out) as folder:
            write(loaded, folder)
        show(loaded, console)
        console.print(f"Report: {out / 'report.md'}", soft_wrap=True)
