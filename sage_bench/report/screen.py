"""Blocks on a console of any width. No number is ever cut."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import rich.table
import rich.text
from rich import box
from rich.cells import cell_len
from rich.console import Console

from sage_bench.report.blocks import Block, Cell, Heading, Table, Text, is_bold, parts, plain

GAP = 2
WIDEST = 32
"""Longer text is folded."""


def show(blocks: Iterable[Block], console: Console) -> None:
    for block in blocks:
        if not block.console:
            continue
        if isinstance(block, Heading):
            console.print(rich.text.Text(plain(block.text), "bold"))
        elif isinstance(block, Text):
            console.print(rich.text.Text.assemble(*map(_text, parts(block))))
        elif isinstance(block, Table):
            console.print(rich.text.Text(plain(block.title), "bold"))
            for columns in _pages(block, console.width):
                console.print(_table(block, columns))
            if block.note:
                console.print(rich.text.Text(plain(block.note), "dim"))
        console.print()


def _text(cell: Cell) -> rich.text.Text:
    return rich.text.Text(plain(cell), "bold" if is_bold(cell) else "")


def _width(table: Table, column: int) -> int:
    """A heading may wrap between words."""
    texts = [*plain(table.columns[column]).split(), *(plain(row[column]) for row in table.rows)]
    return min(WIDEST, max(map(cell_len, texts), default=1))


def _pages(table: Table, width: int) -> Iterator[list[int]]:
    """The columns, in as many groups as it takes to fit `width`."""
    widths = [_width(table, i) + GAP for i in range(len(table.columns))]
    page = labels = list(range(table.labels))
    for column in range(table.labels, len(widths)):
        if page != labels and sum(widths[i] for i in [*page, column]) - GAP > width:
            yield page
            page = labels
        page = [*page, column]
    yield page


def _table(table: Table, columns: list[int]) -> rich.table.Table:
    made = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    made.padding = (0, GAP - 1, 0, 0)
    for i in columns:
        made.add_column(
            _text(table.columns[i]),
            justify="right" if table.is_numeric(i) else "left",
            width=_width(table, i),
            overflow="fold",
        )
    for row in table.rows:
        made.add_row(*(_text(row[i]) for i in columns))
    return made
