"""The boards as one web page that needs nothing from outside itself."""

from __future__ import annotations

from pathlib import Path

import jinja2

from sage_bench.report import trade
from sage_bench.report.blocks import Cell, Code, is_bold, plain
from sage_bench.report.leaderboard import tables
from sage_bench.report.leaderboard.boards import Board
from sage_bench.report.stats import Estimate


def render(boards: list[Board]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"plain": plain, "sort_key": _sort_key}
    templates.tests |= {"bold": is_bold, "code": lambda cell: isinstance(cell, Code)}
    page = templates.get_template("index.html.jinja")
    return page.render(boards=boards, tables=tables, trade=trade)


def _sort_key(cell: Cell) -> str:
    return repr(cell.mean) if isinstance(cell, Estimate) else ""
