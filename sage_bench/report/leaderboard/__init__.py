"""Leaderboards: many runs' results, ranked together only where they followed one protocol.

`runs` reads each run's protocol and the identity of its systems, `boards` merges and ranks,
`tables` gives the blocks that every output shows, and `page` the web page.
"""

from pathlib import Path

from rich.console import Console

from sage_bench.report import files, screen
from sage_bench.report.leaderboard import page, tables
from sage_bench.report.leaderboard.boards import Board, merge
from sage_bench.report.leaderboard.runs import read

__all__ = ["merge", "read", "show", "write"]


def show(boards: list[Board], console: Console) -> None:
    screen.show((block for board in boards for block in tables.brief(board)), console)


def write(boards: list[Board], folder: Path) -> None:
    """Write `leaderboard.md`, `index.html`, and each table as CSV and LaTeX."""
    files.write(tables.document(boards), folder / "leaderboard.md")
    (folder / "index.html").write_text(page.render(boards), encoding="utf-8")
