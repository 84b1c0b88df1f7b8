"""How a delimited file is written, as its first lines show: separator, header and decimal mark."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from sage_bench.data.cells import NUMBER
from sage_bench.data.decimals import decimal_mark
from sage_bench.data.layout import Layout, column_names, fold
from sage_bench.errors import InputError

MAX_LINE = 1 << 24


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
    titles: int = 0
    """How many lines of text stand above the table."""
    padded: bool = False
    """Spaces stand between a separator and a quoted cell."""
    zeek: str = ""
    """The `#fields` line of a Zeek log."""

    @cached_property
    def idle(self) -> re.Pattern[str]:
        """A line with no data, and the line break before it."""
        blank = rf'(?:[{re.escape(self.separator)} \t\x1a]|"")*'
        return re.compile(rf"\n\ufeff?(?:{'|'.join([blank, *self.repeats])})(?=\n)", re.IGNORECASE)


class Row(NamedTuple):
    """A row that is not blank, with the number of lines before it and up to its end."""

    before: int
    after: int
    cells: list[str]


def find_dialect(head: str, layout: Layout) -> Dialect:
    """The dialect of a file that begins with the text `head`."""
    if "\0" in head[:1000]:
        raise InputError('it holds NUL characters. If it is a table, set `encoding = "utf-16"`.')
    return _zeek(head) or _sniff(head, layout)


def _zeek(head: str) -> Dialect | None:
    """IoT-23's logs put three spaces before the label columns, in place of a tab."""
    fields = re.search(r"^#fields\t(.*)", head, re.MULTILINE) if head.startswith("#") else None
    if not fields:
        return None
    names = column_names(re.split(r"\t|   ", fields[1]))
    return Dialect("\t", names, 0, ".", [re.escape(fields[0]), "#(?!fields).*"], zeek=fields[0])


def _sniff(head: str, layout: Layout) -> Dialect:
    separator, rows = _separated(head, layout.separator)
    width = _width(rows)[0]
    if width < 2 and len(layout.columns or ()) != 1:
        raise InputError("it has one column. If it has more, set `separator`.")
    first = _below_titles(rows, width)
    before, after, header = rows[first]
    body = [row.cells for row in rows[first + 1 :]]
    lines = head.split("\n", after)[:after]
    titles = [lines[row.before] for row in rows[:first]]
    if layout.columns and any(_is_data(row.cells) and len(row.cells) > 2 for row in rows[:first]):
        before, titles = rows[0].before, []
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
        count = f"only the name {names[0]!r}" if len(names) == 1 else f"{len(names)} names"
        raise InputError(f"{named} has {count}, but the rows have {width} cells.")
    decimal = layout.decimal or decimal_mark(islice(chain.from_iterable(body), 20_000))
    names = column_names((names + [""] * width)[:width])
    padded = bool(re.search(f'{re.escape(separator)} +"[^"{re.escape(separator)}\\n]', head))
    decimal = decimal or ("." if separator == "," else None)
    return Dialect(separator, names, after, decimal, repeats, len(titles), padded)


def _separated(head: str, given: str | None) -> tuple[str, list[Row]]:
    """The separator that gives the most rows of one width, and those rows."""
    stated = re.match(r'"?sep=([\t !#-~])"?\n', head)
    csv.field_size_limit(max(csv.field_size_limit(), 3 * MAX_LINE))
    samples = {s: _sample(head, s) for s in given or (stated[1] if stated else "\t;|,")}
    separator = max(samples, key=lambda separator: _width(samples[separator])[1])
    if not (rows := samples[separator][bool(stated) :]):
        raise InputError("it is empty.")
    return separator, rows


def _below_titles(rows: list[Row], width: int) -> int:
    """The first row that is over half as full as the fullest, and no short comment."""
    filled = [sum(bool(cell.strip()) for cell in row.cells) for row in rows]
    first = next(i for i, count in enumerate(filled) if count > max(filled) / 2)
    while rows[first + 1 :] and (cells := rows[first].cells)[0][:1] == "#" and len(cells) < width:
        first += 1
    return first


def _sample(head: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
    rows, before = [], 0
    for cells in reader:
        if any(cell.strip() for cell in cells):
            rows.append(Row(before, reader.line_num, cells))
        before = reader.line_num
        if len(rows) == 200:
            break
    return rows


def _width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)


def _is_data(cells: list[str]) -> bool:
    """A quarter of the cells are numbers, other than column numbers: 0, 1, 2..."""
    numbers = [c.strip() for c in cells if re.match(NUMBER, c.strip().lower().replace(",", "."))]
    counted = any(numbers == [str(i + k) for i in range(len(numbers))] for k in (0, 1))
    return len(numbers) >= len(cells) / 4 and not (counted and len(numbers) > 2)
