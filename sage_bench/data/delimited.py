"""Delimited text, Zeek's logs included: find the header, then parse block by block."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, islice
from typing import IO, NamedTuple

import pyarrow as pa
from pyarrow import csv as arrow_csv

from sage_bench.data.cells import NUMBER, TEXT
from sage_bench.data.decimals import decimal_mark, with_points
from sage_bench.data.layout import Layout, column_names, fold
from sage_bench.data.threads import in_threads
from sage_bench.errors import InputError

MAX_LINE = 1 << 24
BLOCK = 1 << 21
"""Characters parsed at a time."""
HEAD = 1 << 18
"""The first block is small, so that looking at a file's columns is quick."""

Pick = Callable[[list[str]], list[str]]
"""From a file's column names to those worth reading."""


@dataclass
class Dialect:
    """How the lines of one file are written."""

    separator: str
    names: list[str]
    start: int
    """How many lines come before the data."""
    decimal: str | None = "."
    repeats: list[str] = field(default_factory=list)
    """Patterns of lines that come again where files were joined."""
    padded: bool = False
    """Spaces stand between a separator and a quoted cell."""
    zeek: str = ""
    """The `#fields` line of a Zeek log."""

    @cached_property
    def idle(self) -> re.Pattern[str]:
        """A line with no data, and the line break before it."""
        blank = rf'(?:[{re.escape(self.separator)} \t\x1a]|"")*'
        return re.compile(rf"\n\ufeff?(?:{'|'.join([blank, *self.repeats])})(?=\n)", re.IGNORECASE)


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
    if "\0" in head[:1000]:
        raise InputError('it is not a table, or else needs `encoding = "utf-16"`.')
    head = head.removeprefix("\ufeff")
    dialect = _zeek(head) or _sniff(head, layout, tally)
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
            raise InputError(
                f"line {number:,} has {row.actual_columns} cells where the others have "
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


def _zeek(head: str) -> Dialect | None:
    """IoT-23's logs put three spaces before the label columns, in place of a tab."""
    fields = re.search(r"^#fields\t(.*)", head, re.MULTILINE) if head.startswith("#") else None
    if not fields:
        return None
    names = column_names(re.split(r"\t|   ", fields[1]))
    return Dialect("\t", names, 0, ".", [re.escape(fields[0]), "#(?!fields).*"], zeek=fields[0])


def _sniff(head: str, layout: Layout, tally: Counter[str]) -> Dialect:
    """Find the separator, and the header below any title."""
    stated = re.match(r'"?sep=([\t !#-~])"?\n', head)
    given = layout.separator or (stated and stated[1])
    csv.field_size_limit(max(csv.field_size_limit(), 3 * MAX_LINE))
    samples = {separator: _sample(head, separator) for separator in given or "\t;|,"}
    separator = max(samples, key=lambda separator: _width(samples[separator])[1])
    rows = samples[separator][bool(stated) :]
    if not rows:
        raise InputError("it is empty.")
    width = _width(rows)[0]
    if layout.columns and len(layout.columns) == 1:
        width = 1
    elif width < 2:
        raise InputError("it has one column. If it has more, set `separator`.")
    filled = [sum(bool(cell.strip()) for cell in cells) for _, _, cells in rows]
    first = next(i for i, count in enumerate(filled) if count > max(filled) / 2)
    while rows[first + 1 :] and rows[first][2][0].startswith("#") and len(rows[first][2]) < width:
        first += 1
    before, after, header = rows[first]
    body = [cells for _, _, cells in rows[first + 1 :]]
    lines = head.split("\n", after)[:after]
    titles = [lines[start] for start, _, _ in rows[:first]]
    if any(_is_data(cells) and len(cells) > 2 for _, _, cells in rows[:first]) and layout.columns:
        before, titles = rows[0][0], []
    tally["title lines above the table were skipped"] += len(titles)
    repeats = [re.escape(title) for title in titles]
    names = layout.columns or header
    same = [*map(fold, names)] == [*map(fold, header)]
    if layout.columns and not same and (_is_data(header) or not any(map(_is_data, body))):
        after, body = before, [header, *body]
    elif not layout.columns and _is_data(header):
        raise InputError(
            f"line {before + 1} holds numbers, so the file seems to have no header. Give its "
            f"{width} column names as `columns`."
        )
    else:
        cells = [rf' *"?{re.escape(cell.strip())} *"?' for cell in header]
        repeats.append(re.escape(separator).join(cells))
    used = max((i + 1 for row in body for i, cell in enumerate(row) if cell.strip()), default=0)
    if len(names) < min(used, width) or any(name.strip() for name in names[width:]):
        named = "`columns`" if layout.columns else f"the header in line {before + 1}"
        raise InputError(f"{named} has {len(names)} names, but the rows have {width} cells.")
    decimal = layout.decimal or decimal_mark(islice(chain.from_iterable(body), 20_000))
    names = column_names((names + [""] * width)[:width])
    padded = bool(re.search(f'{re.escape(separator)} +"[^"{re.escape(separator)}\\n]', head))
    decimal = decimal or ("." if separator == "," else None)
    return Dialect(separator, names, after, decimal, repeats, padded)


Sample = list[tuple[int, int, list[str]]]
"""Rows that are not blank: the number of lines before each, the number up to its end, its cells."""


def _sample(head: str, separator: str) -> Sample:
    reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
    rows, before = [], 0
    for cells in reader:
        if any(cell.strip() for cell in cells):
            rows.append((before, reader.line_num, cells))
        before = reader.line_num
        if len(rows) == 200:
            break
    return rows


def _width(rows: Sample) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it."""
    widths = Counter(len(cells) for _, _, cells in rows if len(cells) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)


def _is_data(cells: list[str]) -> bool:
    """A quarter of the cells are numbers, other than column numbers: 0, 1, 2..."""
    numbers = [c.strip() for c in cells if re.match(NUMBER, c.strip().lower().replace(",", "."))]
    counted = any(numbers == [str(i + k) for i in range(len(numbers))] for k in (0, 1))
    return len(numbers) >= len(cells) / 4 and not (counted and len(numbers) > 2)
