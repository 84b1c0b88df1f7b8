"""Blocks on a console of any width. No number is ever cut."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import rich.table
import rich.text
from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod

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
            for page in _pages(block, console.width):
                console.print(page)
            if block.note:
                console.print(rich.text.Text(plain(block.note), "dim"))
        console.print()


def _text(cell: Cell) -> rich.text.Text:
    return rich.text.Text(plain(cell), "bold" if is_bold(cell) else "")


def _widths(table: Table, room: int) -> list[int]:
    """Headings wrap between words. So do the cells of text columns, if the table is too wide."""

    def widest(column: int, wrap: bool) -> int:
        cells = [plain(row[column]) for row in table.rows]
        if wrap and column >= table.labels and not table.is_numeric(column):
            cells = " ".join(cells).split()
        texts = [*plain(table.columns[column]).split(), *cells]
        return min(WIDEST, max(map(cell_len, texts), default=1))

    columns = range(len(table.columns))
    wrap = sum(widest(i, False) + GAP for i in columns) - GAP > room
    return [widest(i, wrap) for i in columns]


def _pages(table: Table, room: int) -> Iterator[rich.table.Table]:
    """The columns, in as many groups as it takes to fit."""
    widths = _widths(table, room)
    page = labels = list(range(table.labels))
    for column in range(table.labels, len(widths)):
        if page != labels and sum(widths[i] + GAP for i in [*page, column]) - GAP > room:
            yield _page(table, page, widths)
            page = labels
        page = [*page, column]
    yield _page(table, page, widths)


def _page(table: Table, columns: list[int], widths: list[int]) -> rich.table.Table:
    made = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    made.padding = (0, GAP - 1, 0, 0)
    for i in columns:
        side: JustifyMethod = "right" if table.is_numeric(i) else "left"
        made.add_column(_text(table.columns[i]), justify=side, width=widths[i], overflow="fold")
    for row in table.rows:
        if any(row[i] != "" for i in columns[table.labels :] or columns):
            made.add_row(*(_text(row[i]) for i in columns))
    return made
