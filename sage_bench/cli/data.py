"""`sage-bench data status` and `sage-bench data fetch`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sage_bench.cli import terminal
from sage_bench.cli.terminal import DataDir, Plugins

if TYPE_CHECKING:
    from sage_bench.contracts import Dataset

app = typer.Typer(
    help="See which datasets are there, and download the public ones.", no_args_is_help=True
)
Names = Annotated[
    list[str] | None, typer.Argument(metavar="[NAME]...", help="Datasets [default: all].")
]


@app.command()
def status(names: Names = None, data_dir: DataDir = None, plugins: Plugins = None) -> None:
    """Show the files that each dataset would read, or where to get them."""
    from rich.filesize import decimal

    from sage_bench.errors import InputError

    for name, cls, folder in _datasets(names, data_dir, plugins):
        if any(field.is_required() for field in cls.model_fields.values()):
            terminal.say(f"{name}: reads the files that a suite names")
            continue
        try:
            files = cls().files(folder)
        except InputError as error:
            terminal.say(f"{name}: missing\n  {error}")
            continue
        terminal.say(f"{name}: {'ready' if files else 'missing' if cls.origin else 'has no files'}")
        for path in files:
            terminal.say(f"  {path} ({decimal(path.stat().st_size)})")


@app.command()
def fetch(
    names: Names = None,
    data_dir: DataDir = None,
    plugins: Plugins = None,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="Take each file from URL/<its name>.")
    ] = None,
) -> None:
    """Download the datasets that have a public address, and check their hashes."""
    from sage_bench.data import fetch as fetching
    from sage_bench.errors import InputError, StorageError

    code = 0
    for name, cls, folder in _datasets(names, data_dir, plugins):
        try:
            for download in fetching.missing(cls.downloads, folder):
                with terminal.console(stderr=True).status("Downloading"):
                    fetching.fetch(download, folder, mirror)
                terminal.say(f"{name}: saved {folder / download.file}")
        except (InputError, StorageError) as error:
            by_hand = (
                f" You can also get {cls.origin}, and put it in {folder}." if cls.origin else ""
            )
            terminal.complain(f"error: {name}: {error}{by_hand}")
            code = max(code, 2 if isinstance(error, InputError) else 1)
            continue
        if cls.downloads:
            terminal.say(f"{name}: complete, hashes verified")
        elif cls.origin:
            terminal.say(f"{name}: has no public address. Get {cls.origin}, and put it in {folder}")
        elif names:
            terminal.say(f"{name}: has nothing to download")
    raise typer.Exit(code)


def _datasets(
    names: list[str] | None, data_dir: Path | None, plugins: list[Path] | None
) -> list[tuple[str, type[Dataset], Path]]:
    from sage_bench.contracts import Dataset
    from sage_bench.engine.plan import default_data_dir
    from sage_bench.plugins.registry import Registry

    registry = Registry(plugins or ())
    found = [registry.find(name, ["datasets"])[0] for name in names or registry.methods["datasets"]]
    root = data_dir or default_data_dir()
    return [(m.name, m.cls, root / m.name) for m in found if issubclass(m.cls, Dataset)]
