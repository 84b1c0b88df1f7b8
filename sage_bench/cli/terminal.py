"""What the commands share: consoles, and options that several take."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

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
Columns = Annotated[
    str | None,
    typer.Option(
        metavar="NAMES", help="For a file with no header: a,b,c or a file that lists them."
    ),
]
CacheDir = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Finished steps [default: $SAGE_BENCH_CACHE, or yours]."),
]


def console(stderr: bool = False) -> Console:
    """A console on which users' text is never markup. Piped output is 100 columns wide."""
    from rich.console import Console

    from sage_bench.errors import printable

    class Safe(Console):
        def render_str(self, text: str, **options: Any) -> Any:
            return super().render_str("\n".join(map(printable, text.split("\n"))), **options)

    made = Safe(stderr=stderr, markup=False, emoji=False, highlight=False)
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


def say(message: str, file: IO[str] | None = None) -> None:
    """Print lines in which no name from a file can steer the terminal."""
    from sage_bench.errors import printable

    print(*map(printable, message.split("\n")), sep="\n", file=file)


def complain(message: str) -> None:
    say(message, sys.stderr)


def settings(columns: str | None, more: list[str] | None) -> dict[str, Any]:
    """What `--columns` and `--set` say."""
    found: dict[str, Any] = {"columns": _names(columns)} if columns else {}
    for key, value in map(_setting, more or ()):
        if found.setdefault(key, value) != value:
            message = f"{key} is given twice. Give it once, as a list if it takes several."
            raise typer.BadParameter(message, param_hint="--set")
    return found


@contextmanager
def hinting(command: str) -> Iterator[None]:
    """Where a message names a suite's setting, add how this command takes it."""
    from sage_bench.errors import InputError

    try:
        yield
    except InputError as error:
        if "`" not in (message := str(error)):
            raise
        if "model's `" in message:
            how = "--model-set KEY=VALUE"
        else:
            how = "--columns a,b,c" if "`columns`" in message else "--set KEY=VALUE"
        raise InputError(f"{message} (With {command}: {how})") from error


def _names(columns: str) -> list[str]:
    """Names between commas or one a line, given as they are or in a file."""
    if os.path.isfile(columns):  # noqa: PTH113 (`Path` raises on a text too long for a name)
        columns = Path(columns).read_text(encoding="utf-8-sig")
    return [name.strip() for name in columns.replace(",", "\n").splitlines() if name.strip()]


def _setting(text: str) -> tuple[str, Any]:
    """The value is TOML or, failing that, plain text."""
    import tomli

    key, equals, value = text.partition("=")
    if not equals:
        raise typer.BadParameter(f"write KEY=VALUE, not {text!r}.", param_hint="--set")
    try:
        return key.strip(), tomli.loads(f"value = {value}")["value"]
    except tomli.TOMLDecodeError:
        return key.strip(), value
