"""Delimited text, meters' logs and ARFF included, parsed piece by piece."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from sage_bench.data.blocks import Block, Reading
from sage_bench.data.cells import TEXT
from sage_bench.data.decimals import with_points
from sage_bench.data.dialect import find_dialect, remembered
from sage_bench.data.layout import UNNAMED, match_names
from sage_bench.data.sections import Section, sections
from sage_bench.data.threads import in_threads

NAMELESS = (
    "line {:,} comes before any `#fields` line, so its columns have no names. To follow a log "
    "from its header on, use tail -n +1 -F."
)


def read_delimited(head: str, pieces: Iterator[str], reading: Reading) -> Iterator[Block]:
    """`head` is the first piece of the text."""
    more = True
    while (dialect := find_dialect(head, reading, more)) is None:
        head += (piece := next(pieces, ""))
        more = bool(piece)
    reading.skipped["title lines above the table were skipped"] += len(dialect.titles)
    body = chain([head.split("\n", dialect.start)[-1]], pieces)
    parse, found = partial(_parse, reading), sections(body, dialect, reading)
    yield parse(next(found))
    yield from map(parse, found) if reading.live else in_threads(parse, found)


def _parse(reading: Reading, section: Section) -> Block:
    dialect, texts, lines, known = section
    if not dialect.names:
        faults = {i: reading.fault(NAMELESS.format(line)) for i, line in enumerate(lines)}
        nothing = pa.table({UNNAMED: pa.nulls(len(lines), TEXT)})
        return Block(nothing, nothing, faults, unset="")
    spoilt = np.flatnonzero(np.isin(lines, list(known))).tolist()
    faults = {i: known[lines[i]] for i in spoilt}
    rows = np.delete(np.arange(len(lines)), spoilt)
    written, ragged = _cells(texts.take(rows) if faults else texts, section, reading)
    for row in ragged:
        cells = "one cell" if row.actual_columns == 1 else f"{row.actual_columns} cells"
        i = int(rows[row.number - 1])
        faults[i] = (
            f"line {lines[i]:,} has {cells} where the others have {row.expected_columns}: "
            f"{row.text[:60]!r}. Repair or delete it."
        )
    if faults:
        reading.fault(faults[min(faults)])
        whole = ~np.isin(np.arange(len(lines)), list(faults))
        written = written.take(pa.array(whole.cumsum() - 1, mask=~whole))
    table = written if dialect.log else _respelt(written, section, reading, faults)
    return Block(table, written, faults, layouts=remembered(dialect, table is not written))


def _cells(
    texts: pa.Array, section: Section, reading: Reading
) -> tuple[pa.Table, list[arrow_csv.InvalidRow]]:
    """The wanted columns of the rows that have the header's width, and the other rows."""
    dialect, ragged = section.dialect, []
    wanted = reading.pick(dialect.names) or dialect.names[:1]
    if not len(texts):
        return pa.table({name: pa.array([], TEXT) for name in wanted}), []

    def on_ragged(row: arrow_csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    _, offsets, data = texts.buffers()
    start, end = np.frombuffer(offsets, np.int32)[[texts.offset, texts.offset + len(texts)]]
    table = arrow_csv.read_csv(
        data.slice(start, end - start),
        arrow_csv.ReadOptions(column_names=dialect.names, block_size=1 << 30, use_threads=False),
        arrow_csv.ParseOptions(
            delimiter=dialect.separator,
            quote_char=dialect.quote or False,
            invalid_row_handler=on_ragged,
        ),
        arrow_csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(wanted, TEXT), include_columns=wanted
        ),
    )
    return table, ragged


def _respelt(
    table: pa.Table, section: Section, reading: Reading, faults: dict[int, str]
) -> pa.Table:
    """Numbers as Python writes them. A row with one that could be read two ways joins `faults`."""
    dialect = section.dialect
    verbatim = match_names(reading.verbatim, table.column_names).values()
    for i, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        for cells in () if name in verbatim else column.chunks:  # there is at most one
            written = cells.dictionary
            values, unclear = with_points(
                written, dialect.decimal, dialect.separator, reading.usual.decimal
            )
            if values is not written:
                respelt = pa.DictionaryArray.from_arrays(cells.indices, values, safe=False)
                table = table.set_column(i, name, respelt)
            if unclear is None:
                continue
            for row in np.flatnonzero(pa.array(unclear).take(cells.indices).fill_null(False)):
                faults[int(row)] = reading.fault(
                    f"{cells[row].as_py().strip()!r} in column {name!r}, line "
                    f"{section.lines[row]:,}, may have a decimal mark or a thousands mark. Set "
                    '`decimal` to "." or ",".'
                )
    return table
