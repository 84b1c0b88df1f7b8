"""Blocks on a console of any width. No number is ever cut."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import rich.table
import rich.text
from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod

from sage_bench.report.blocks import Block, Cell, Heading, Table, Text, is_bold, parts, plain
from sage_bench.report.stats import Estimate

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
            table = _narrowed(block, console.width)
            console.print(rich.text.Text(plain(table.title), "bold"))
            for i, page in enumerate(_pages(table, console.width)):
                console.print(*[""] * (i > 0), page)
            if table.note:
                console.print(rich.text.Text(plain(table.note), "dim"))
        console.print()


def _text(cell: Cell) -> rich.text.Text:
    return rich.text.Text(plain(cell), "bold" if is_bold(cell) else "")


def _narrowed(table: Table, room: int) -> Table:
    """The table with as much of its spare columns as lets it stay in one piece."""
    if not table.spare or _fits(_widths(table, room), room):
        return table

    def brief(cell: Cell, title: str) -> Cell:
        spare = title in table.spare
        return cell.without_interval() if spare and isinstance(cell, Estimate) else cell

    for count in range(len(table.spare) + 1):
        kept = {i: t for i, t in enumerate(table.columns) if t not in table.spare[:count]}
        rows = [[brief(row[i], title) for i, title in kept.items()] for row in table.rows]
        lost = f"Only the files have {', '.join(table.spare[:count])}." * (count > 0)
        note = f"{table.note.strip()} {lost}".strip()
        narrow = replace(table, columns=list(kept.values()), rows=rows, note=note)
        if _fits(_widths(narrow, room), room):
            break
    return narrow


def _fits(widths: Iterable[int], room: int) -> bool:
    return sum(width + GAP for width in widths) - GAP <= room


def _widths(table: Table, room: int) -> list[int]:
    """Headings wrap between words. So do the cells of text columns, if the table is too wide."""

    def widest(column: int, wrap: bool) -> int:
        cells = [plain(row[column]) for row in table.rows]
        if wrap and column >= table.labels and not table.is_numeric(column):
            cells = " ".join(cells).split()
        texts = [*plain(table.columns[column]).split(), *cells]
        return min(WIDEST, max(map(cell_len, texts), default=1))

    columns = range(len(table.columns))
    wrap = not _fits((widest(i, False) for i in columns), room)
    return [widest(i, wrap) for i in columns]


def _pages(table: Table, room: int) -> Iterator[rich.table.Table]:
    """The columns, in as many groups as it takes to fit."""
    widths = _widths(table, room)
    page = labels = list(range(table.labels))
    for column in range(table.labels, len(widths)):
        if page != labels and not _fits((widths[i] for i in [*page, column]), room):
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
