"""What the commands share: consoles, and options that several take."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from rich.console import Console

debug = False

Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE", help="Load hooks from a Python file."),
]
DataDir = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Datasets' folder [default: $SAGE_BENCH_DATA, or yours]."),
]
CacheDir = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Finished steps [default: $SAGE_BENCH_CACHE, or yours]."),
]


def console(stderr: bool = False) -> Console:
    """A console on which users' text is never markup. Piped output is 100 columns wide."""
    from rich.console import Console

    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal and "COLUMNS" not in os.environ:
        made.width = 100
    return made


@contextmanager
def noting_earlier(out: Path, console: Console) -> Iterator[None]:
    """Afterwards, say where any files went that were in the way in `out`."""
    before = set(out.glob("earlier/*"))
    yield
    for folder in sorted(set(out.glob("earlier/*")) - before):
        console.print(f"What was there before is now in {folder}", soft_wrap=True)


def complain(message: str) -> None:
    print(message, file=sys.stderr)
