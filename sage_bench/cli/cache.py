"""`sage-bench cache`."""

import time
from typing import Annotated

import typer

from sage_bench.cli import terminal
from sage_bench.cli.terminal import CacheDir


def cache(
    cache_dir: CacheDir = None,
    prune: Annotated[bool, typer.Option("--prune", help="Remove entries; all by default.")] = False,
    older_than: Annotated[
        float, typer.Option(min=0, metavar="DAYS", help="With --prune: unused for this long.")
    ] = 0,
) -> None:
    """Show the size of the cache of finished steps, or prune it."""
    from rich.filesize import decimal

    from sage_bench.engine.cache import Cache, default_folder, default_limit

    store = Cache(cache_dir or default_folder())
    entries = {path: path.stat() for path in store.entries()}
    if prune:
        old = [
            p for p, stat in entries.items() if time.time() - stat.st_mtime >= older_than * 86400
        ]
        freed = sum(entries.pop(path).st_size for path in old)
        for path in old:
            path.unlink(missing_ok=True)
        terminal.say(f"Removed {len(old):,} entries, {decimal(freed)}.")
    size = decimal(sum(stat.st_size for stat in entries.values()))
    limit = decimal(int(default_limit()))
    terminal.say(f"{store.folder}: {len(entries):,} entries, {size} of at most {limit}.")
