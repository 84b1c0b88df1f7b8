"""Each file format as blocks of text columns. A file's content tells its format, not its name."""

from __future__ import annotations

import csv
import io
import json
import re
import warnings
from collections import Counter
from collections.abc import Generator, Iterator
from typing import IO, Any

import pyarrow as pa

from sage_bench.data.cells import TEXT
from sage_bench.data.delimited import Pick, blocks, read_delimited
from sage_bench.data.files import File
from sage_bench.data.layout import Layout, column_names
from sage_bench.errors import InputError, nearest_choice

SPARSE = b"sparse"
"""Schema metadata of a block that may leave columns out: the cell that stands in for them."""
JSON = re.compile(r'\ufeff?(\s*(//|/\*|#|```).*[\r\n])*\s*(\[\s*)?\{\s*"')
"""How JSON begins, even below a comment, so that the message is about that line."""


def read_blocks(
    file: File, layout: Layout, pick: Pick, tally: Counter[str]
) -> Generator[pa.Table, None, None]:
    """The columns that `pick` chooses, a bounded number of rows at a time."""
    with file.open() as stream:
        start = stream.peek(512)
        if start.startswith(b"PAR1"):
            yield from _parquet(_seekable(stream), pick)
        elif start.startswith(b"PK\3\4"):
            text = _sheet(_seekable(stream), layout.sheet)
            yield from read_delimited(
                text, layout.model_copy(update={"separator": ","}), pick, tally
            )
        elif start.startswith(b"\xd0\xcf\x11\xe0"):
            raise InputError("it is an old or protected workbook. Save it as xlsx or CSV.")
        elif start[257:262] == b"ustar":
            raise InputError("it is a tar archive. Unpack it first.")
        else:
            text = io.TextIOWrapper(stream, layout.encoding)
            if JSON.match(start.decode(layout.encoding, "ignore")):
                yield from _json(text, pick)
            else:
                yield from read_delimited(text, layout, pick, tally)


def _seekable(stream: IO[bytes]) -> IO[bytes]:
    return stream if stream.seekable() else io.BytesIO(stream.read())


def _parquet(stream: IO[bytes], pick: Pick) -> Iterator[pa.Table]:
    from pyarrow import parquet

    file = parquet.ParquetFile(stream)
    names = column_names(file.schema_arrow.names)
    wanted = pick(names)
    for batch in file.iter_batches(use_threads=False):
        columns = dict(zip(names, batch.columns, strict=True))
        yield pa.table({name: _as_text(columns[name]) for name in wanted})


def _as_text(column: pa.Array) -> pa.Array:
    try:
        coded = column.dictionary_encode()
        return pa.DictionaryArray.from_arrays(
            coded.indices.cast(pa.int32()), coded.dictionary.cast(pa.string()).fill_null("")
        )
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, structures, raw bytes
        return pa.array([_cell(value) for value in column.to_pylist()], TEXT)


def _sheet(stream: IO[bytes], name: str | None) -> IO[str]:
    """A workbook's table as CSV."""
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            tables = {}
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs state them wrongly
                if name in (None, sheet.title):
                    tables[sheet.title] = list(sheet.values)
    except Exception as error:  # openpyxl has no error of its own for a damaged file
        raise InputError(f"it is a damaged zip archive or workbook: {error}") from error
    if name is not None and not tables:
        raise InputError(f"there is no sheet {name!r}. {nearest_choice(name, book.sheetnames)}")
    full = [
        title
        for title, rows in tables.items()
        if sum(len(row) - row.count(None) > 1 for row in rows[:200]) > 1
    ]
    if len(full) > 1:
        raise InputError(f"the sheets {', '.join(map(repr, full))} hold tables. Set `sheet`.")
    rows = tables[full[0]] if full else []
    width = max(map(len, rows), default=0)
    text = io.StringIO()
    csv.writer(text).writerows([*row, *[None] * (width - len(row))] for row in rows)
    return io.StringIO(text.getvalue(), newline=None)


def _json(text: IO[str], pick: Pick) -> Iterator[pa.Table]:
    """One object a line, or one array of them. Zeek's unset fields become `-`, as in its logs."""
    line, pieces = 0, blocks(text)
    for block in pieces:
        block = block.lstrip("\ufeff")
        if not line and block.lstrip().startswith("["):
            records = _loads(block + "".join(pieces), 1)
        else:
            lines = enumerate(block.split("\n"), line + 1)
            records = [_loads(record, number) for number, record in lines if record.strip()]
        line += block.count("\n")
        if not all(isinstance(record, dict) for record in records):
            raise InputError("each JSON value must be an object that holds one row.")
        keys = list({key: None for record in records for key in record})
        names = dict(zip(column_names(keys), keys, strict=True))
        unset = "-" if "ts" in names else ""
        columns = {
            name: pa.array([_cell(record.get(key), unset) for record in records], TEXT)
            for name, key in ((name, names[name]) for name in pick(list(names)))
        }
        if records:
            yield pa.table(columns, metadata={SPARSE: unset})


def _loads(text: str, line: int) -> Any:
    try:
        return DECODER.decode(text)
    except json.JSONDecodeError as error:
        found = text[error.pos : error.pos + 30].partition("\n")[0]
        raise InputError(
            f"line {line + error.lineno - 1:,} is not valid JSON: {error.msg.removesuffix(' at')} "
            f"at {found!r}. Write one object a line, or one array of objects, and no comments."
        ) from error
    except RecursionError as error:
        raise InputError(f"line {line:,} is nested too deeply.") from error


DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def _cell(value: Any, unset: str = "") -> str:
    """A value as Zeek's tab-separated logs write it."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return ",".join(map(str, value)) or "(empty)"
    if isinstance(value, bool):
        return "T" if value else "F"
    return unset if value is None else str(value)
