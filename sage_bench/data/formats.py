"""Each file format as blocks of text cells. A file's content tells its format, not its name."""

from __future__ import annotations

import io
import re
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import IO, Any

import pyarrow as pa

from sage_bench.data import meters, records, workbooks
from sage_bench.data.blocks import Block, Reading
from sage_bench.data.cells import TEXT
from sage_bench.data.delimited import read_delimited
from sage_bench.data.files import File
from sage_bench.data.layout import column_names, fold
from sage_bench.data.lines import PIECE, pieces
from sage_bench.errors import InputError

NO_TABLES = {
    rb"\x0c\xa5[\x01\x02]\0": "nfcapd's own file. Print its flows with nfdump -o csv",
    rb"\xd0\xcf\x11\xe0": "an old or protected workbook. Save it as xlsx or CSV",
    rb".{257}ustar": "a tar archive. Unpack it first",
    rb"SQLite format 3\0": "an SQLite database. Save its table as CSV",
    rb"tree\r?\nversion=": "a LightGBM model, not a table",
}
"""How some files that people mistake for tables begin."""


def read_blocks(file: File, reading: Reading) -> Generator[Block, None, None]:
    """The columns that `reading` picks, a bounded number of rows at a time."""
    with file.open(reading.allowance) as stream:
        start = stream.peek(512)
        for magic, what in NO_TABLES.items():
            if re.match(magic, start, re.DOTALL):
                raise InputError(f"it is {what}.")
        if converter := meters.converter_of(start):
            yield from _converted(stream, converter, reading)
            return
        reading.live = not reading.strict and getattr(getattr(stream, "raw", None), "live", False)
        if start.startswith(b"PAR1"):
            yield from _parquet(_seekable(stream, file, reading), reading)
            return
        if start.startswith(b"PK\3\4"):
            stream = io.BytesIO(workbooks.as_csv(_seekable(stream, file, reading), reading))
            layout = reading.layout.model_copy(update={"separator": ",", "encoding": "utf-8"})
            reading = replace(reading, layout=layout, live=False)
        text, head = pieces(stream, reading), ""
        for piece in text:
            if len((head := head + piece).strip(" \t\n[{")) or len(head) > PIECE or "}" in head:
                break
        head = head.removeprefix("\ufeff")
        read = records.read_records if records.BEGINS.match(head) else read_delimited
        yield from read(head, text, reading)


def _converted(stream: IO[bytes], converter: meters.Converter, reading: Reading) -> Iterator[Block]:
    """The first block has no rows, so that whoever only wants the columns need not wait."""
    names = reading.pick(list(converter.columns)) or list(converter.columns[:1])
    empty = pa.table({name: pa.nulls(0, TEXT) for name in names})
    yield Block(empty, empty, {})
    rows, cut = converter.convert(stream, reading.skipped)
    for batch in rows.to_batches(65_536) if rows is not None else ():
        table = pa.table({name: _as_text(batch[name]) for name in names})
        yield Block(table, table, {})
    if cut and not reading.strict:
        raise InputError("it ends in the middle of a record.")
    reading.skipped["record at its end is cut short, and was left out"] += cut


def _seekable(stream: Any, file: File, reading: Reading) -> IO[bytes]:
    if file.member is None and isinstance(getattr(stream, "raw", None), io.FileIO):
        return stream
    whole = io.BytesIO()
    while data := stream.read(PIECE):
        reading.allowance.spend(2 * len(data))
        whole.write(data)
    return whole


def _parquet(stream: IO[bytes], reading: Reading) -> Iterator[Block]:
    from pyarrow import parquet

    about = parquet.read_metadata(stream)
    groups = (about.row_group(i).total_byte_size for i in range(about.num_row_groups))
    reading.allowance.check(3 * max(groups, default=0))
    # Text stays coded, or one long cell in every row would be copied for each.
    texts = [c.path for c in about.schema if c.physical_type == "BYTE_ARRAY" and c.path == c.name]
    file = parquet.ParquetFile(stream, metadata=about, read_dictionary=texts)
    whole = set(map(fold, reading.named))
    for batch in file.iter_batches(min(65_536, 2**22 // about.num_columns + 1), use_threads=False):
        found = _flat(list(zip(batch.schema.names, batch.columns, strict=True)), whole)
        names = column_names([name for name, _ in found])
        columns = {name: column for name, (_, column) in zip(names, found, strict=True)}
        table = pa.table({n: _as_text(columns[n]) for n in reading.pick(names) or names[:1]})
        yield Block(table, table, {})


def _flat(columns: list[tuple[str, pa.Array]], whole: set[str]) -> list[tuple[str, pa.Array]]:
    """A structure's fields are columns, as a JSON object's are."""
    found = []
    for name, column in columns:
        if pa.types.is_struct(column.type) and fold(name) not in whole:
            inner = [f"{name}.{field.name}" for field in column.type]
            found += _flat(list(zip(inner, column.flatten(), strict=True)), whole)
        else:
            found.append((name, column))
    return found


def _as_text(column: pa.Array) -> pa.Array:
    try:
        coded = column.dictionary_encode()
        return pa.DictionaryArray.from_arrays(
            coded.indices.cast(pa.int32()), coded.dictionary.cast(pa.string()).fill_null("")
        )
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, structures, raw bytes
        return pa.array([records.as_cell(value) for value in column.to_pylist()], TEXT)
