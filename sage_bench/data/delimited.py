"""Delimited text, Zeek's logs included, parsed block by block."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import IO, NamedTuple

import pyarrow as pa
from pyarrow import csv as arrow_csv

from sage_bench.data.cells import TEXT
from sage_bench.data.decimals import with_points
from sage_bench.data.dialect import MAX_LINE, Dialect, find_dialect
from sage_bench.data.layout import Layout
from sage_bench.data.threads import in_threads
from sage_bench.errors import InputError

BLOCK = 1 << 21
"""Characters parsed at a time."""
HEAD = 1 << 18
"""The first block is small, so that looking at a file's columns is quick."""

Pick = Callable[[list[str]], list[str]]
"""From a file's column names to those worth reading."""


def blocks(text: IO[str]) -> Iterator[str]:
    """The text in pieces of whole lines."""
    size = HEAD
    while block := text.read(size):
        rest = text.readline(MAX_LINE)
        if len(rest) == MAX_LINE:
            raise InputError(f"a line is longer than the limit of {MAX_LINE:,} characters.")
        yield block + rest if (rest or block).endswith("\n") else f"{block}{rest}\n"
        size = BLOCK


def read_delimited(
    text: IO[str], layout: Layout, pick: Pick, tally: Counter[str]
) -> Iterator[pa.Table]:
    """Blocks of text columns. `tally` counts the lines that held no data."""
    pieces = blocks(text)
    head = next(pieces, "")
    if head.count("\n") < 20:
        head += next(pieces, "")
    head = head.removeprefix("\ufeff")
    dialect = find_dialect(head, layout)
    tally["title lines above the table were skipped"] += dialect.titles
    parse = partial(_parse, dialect, pick(dialect.names))
    first = parse(head.split("\n", dialect.start)[-1])
    line, held = dialect.start, ""
    for parsed in chain([first], in_threads(parse, pieces)):
        block = parse(held + parsed.text) if held else parsed
        if not block.closed:  # it ends inside a quoted cell, which the next block may close
            if len(held := block.text) > MAX_LINE:
                break
            continue
        if row := block.ragged:
            at = f"\n{block.text}".find(f"\n{row.text}\n")
            number = line + (block.text.count("\n", 0, at) + 1 if at >= 0 else row.number)
            cells = "one cell" if row.actual_columns == 1 else f"{row.actual_columns} cells"
            raise InputError(
                f"line {number:,} has {cells} where the others have "
                f"{row.expected_columns}: {row.text[:60]!r}. Repair or delete it."
            )
        if not dialect.zeek:
            tally["blank lines or repeated headers were skipped"] += block.idle
        line, held = line + block.text.count("\n"), ""
        yield block.table if dialect.zeek else _respelt(block.table, dialect)
    if held:
        opened = line + held.count("\n", 0, held.rfind('"')) + 1
        raise InputError(f"a quotation mark near line {opened:,} is never closed.")


class Block(NamedTuple):
    text: str
    table: pa.Table
    idle: int
    """How many of its lines hold no data."""
    closed: bool
    ragged: arrow_csv.InvalidRow | None


def _parse(dialect: Dialect, wanted: list[str], text: str) -> Block:
    # A last line of the wrong width comes back as a fault, unless an open quote swallows it.
    last = "\x1e" + dialect.separator * len(dialect.names)
    data, idle = _without_idle(f"\n{text}{last}", dialect)
    if dialect.zeek:
        if "\n#fields" in data:
            raise InputError("it joins Zeek logs with different fields. Give them apart.")
        data = data.replace("   ", "\t") if "   " in dialect.zeek else data
    if dialect.padded:
        data = re.sub(f'(?<={re.escape(dialect.separator)}) +"', '"', data)
    faults: list[arrow_csv.InvalidRow] = []

    def on_fault(row: arrow_csv.InvalidRow) -> str:
        faults.append(row)
        return "skip"

    table = arrow_csv.read_csv(
        pa.py_buffer(data.encode()),
        arrow_csv.ReadOptions(column_names=dialect.names, block_size=1 << 30, use_threads=False),
        arrow_csv.ParseOptions(
            delimiter=dialect.separator,
            quote_char=False if dialect.zeek else '"',
            invalid_row_handler=on_fault,
        ),
        arrow_csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(wanted, TEXT), include_columns=wanted
        ),
    )
    closed = bool(faults) and faults[-1].text == last
    return Block(text, table, idle, closed, faults[0] if len(faults) > 1 else None)


def _without_idle(text: str, dialect: Dialect) -> tuple[str, int]:
    """The text without its idle lines, and their number. A line of a quoted cell is not idle."""
    kept, start, counted, quotes = [], 0, 0, 0
    for found in dialect.idle.finditer(text):
        quotes += text.count('"', counted, counted := found.start())
        if dialect.zeek or quotes % 2 == 0:
            kept.append(text[start : found.start()])
            start = found.end()
    return "".join([*kept, text[start:]]), len(kept)


def _respelt(table: pa.Table, dialect: Dialect) -> pa.Table:
    for i, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        for cells in column.chunks:  # there is one, or none if there is no row
            written = cells.dictionary
            values = with_points(written, dialect.decimal, dialect.separator, name)
            if values is not written:
                respelt = pa.DictionaryArray.from_arrays(cells.indices, values, safe=False)
                table = table.set_column(i, name, respelt)
    return table
