"""Views of `results.json`. Nothing here reads any other file, or imports torch.

`scores` looks records up, each section turns scores into `blocks`, `outline` orders the sections,
and `screen` and `files` render them.
"""

from pathlib import Path

from rich.console import Console

from sage_bench.report import files, outline, screen
from sage_bench.results import Results


def show(results: Results, console: Console) -> None:
    """Print the answer and the main tables."""
    screen.show(outline.blocks(results), console)


def write(results: Results, folder: Path) -> None:
    """Write `report.md`, its figures, and its tables as CSV and LaTeX."""
    files.write(outline.blocks(results), folder / "report.md")
