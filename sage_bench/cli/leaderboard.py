"""`sage-bench leaderboard`."""

from pathlib import Path
from typing import Annotated

import typer

from sage_bench.cli import terminal


def leaderboard(
    results: Annotated[list[Path], typer.Argument(help="results.json files, or runs' folders.")],
    out: Annotated[
        Path,
        typer.Option(metavar="DIR", file_okay=False, help="For leaderboard.md and index.html."),
    ],
) -> None:
    """Merge runs, and rank their systems by worst-case balanced accuracy."""
    from sage_bench.data.output import publishing
    from sage_bench.report.leaderboard import merge, read, show, write
    from sage_bench.report.scores import blaming

    runs, console = [run for path in results for run in read(path)], terminal.console()
    with blaming(" or ".join(map(str, results))), terminal.noting_earlier(out, console):
        boards = merge(runs)
        with publishing(out) as folder:
            write(boards, folder)
        show(boards, console)
        console.print(f"Leaderboard: {out / 'leaderboard.md'} and index.html", soft_wrap=True)
