"""How a delimited file is written, as its first lines show: separator, header and decimal mark."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple

from sage_bench.data import meters
from sage_bench.data.blocks import Reading
from sage_bench.data.cells import NUMBER
from sage_bench.data.decimals import decimal_mark
from sage_bench.data.layout import Layout, column_names, fold
from sage_bench.data.lines import DAMAGED, MAX_LINE, require_text
from sage_bench.errors import InputError

ARFF = re.compile(r"(\s*%.*\n)*\s*@relation\b", re.IGNORECASE)
ATTRIBUTE = re.compile(r"""^\s*@attribute\s+(?:'(.*?)'|"(.*?)"|(\S+))""", re.I | re.M)
ENOUGH_LINES = 20


@dataclass(frozen=True)
class Dialect:
    """How the lines of one file are written."""

    separator: str
    names: list[str]
    """Empty in a log whose header has yet to come."""
    start: int
    """How many lines come before the data."""
    decimal: str | None = "."
    header: list[str] = field(default_factory=list)
    """The header's cells, which may differ from the names that the user gave."""
    titles: list[str] = field(default_factory=list)
    """The lines of text above the table, which come again where files were joined."""
    padded: bool = False
    """Spaces stand between a separator and a quoted cell."""
    quote: str = '"'
    comment: str = ""
    """What begins a line that is no row."""
    log: meters.Log | None = None


class Row(NamedTuple):
    """A row that is not blank, with the number of lines before it and up to its end."""

    before: int
    after: int
    cells: list[str]


def find_dialect(head: str, reading: Reading, more: bool) -> Dialect | None:
    """The dialect of a file that begins with `head`. None if that takes the `more` that follows."""
    if log := meters.log_of(head):
        return _log(log, head, reading, more)
    if ARFF.match(head):
        return _arff(head, more)
    if head[:1000].count(DAMAGED) > len(head[:1000]) / 5:
        require_text(head, reading)
    more = more and head.count("\n") < ENOUGH_LINES and len(head) < MAX_LINE
    separator, rows = _separated(head, reading.layout.separator)
    if more and not (reading.live and _shows_a_row(rows)):
        return None
    dialect = _sniff(head, separator, rows, reading)
    require_text("\n".join(head.split("\n", dialect.start)[: dialect.start]), reading)
    return dialect


def is_number(cell: str) -> bool:
    return bool(re.match(NUMBER, cell.strip().lower().replace(",", ".")))


def _log(log: meters.Log, head: str, reading: Reading, more: bool) -> Dialect | None:
    """Rows above the first header take the names that were given, if they are as many."""
    if (
        not (first := re.search(rf"^({re.escape(log.header)}|[^#\n]).*", head, re.MULTILINE))
        and more
    ):
        return None
    cells, given = log.fields(first[0]) if first else [], reading.layout.columns or []
    if first and first[1] == log.header:
        given = cells
    elif first and len(cells) != len(given):
        if given or not (reading.live and reading.patient):
            raise InputError(
                f"it is a {log.meter} log without its `{log.header.strip()}` line. Give its "
                f"{len(cells)} column names as `columns`."
            )
        given = []
    return Dialect("\t", column_names(given), 0, quote="", comment="#", log=log)


def _arff(head: str, more: bool) -> Dialect | None:
    if not (data := re.search(r"^\s*@data\b.*\n", head, re.IGNORECASE | re.MULTILINE)):
        if more and len(head) < MAX_LINE:
            return None
        raise InputError("it is an ARFF file with no @data line.")
    names = column_names(["".join(name) for name in ATTRIBUTE.findall(head, 0, data.start())])
    quote = '"' if head.count('"', data.end()) > head.count("'", data.end()) else "'"
    start = head.count("\n", 0, data.end())
    return Dialect(",", names, start, padded=f", {quote}" in head, quote=quote, comment="%")


def _sniff(head: str, separator: str, rows: list[Row], reading: Reading) -> Dialect:
    layout, usual = reading.layout, reading.usual
    if not rows:
        raise InputError("it is empty.")
    width = _width(rows)[0]
    if not layout.separator and not layout.columns and _is_aligned(head, separator, width):
        raise InputError(
            "its columns are aligned with spaces, not delimited. Save it as CSV, as nfdump -o "
            "csv does."
        )
    if width < 2 and len(layout.columns or ()) != 1:
        raise InputError("it has one column. If it has more, set `separator`.")
    first = _below_titles(rows, width)
    before, after, header = rows[first]
    body = [row.cells for row in rows[first + 1 :]]
    lines = head.split("\n", after)[:after]
    titles = [lines[row.before] for row in rows[:first]]
    if layout.columns and any(_is_data(row.cells) and len(row.cells) > 2 for row in rows[:first]):
        before, titles = rows[0].before, []
    names = layout.columns or header
    same = [*map(fold, names)] == [*map(fold, header)]
    if layout.columns and not same and (_is_data(header) or not any(map(_is_data, body))):
        after, body, header = before, [header, *body], layout.columns
    elif layout.columns and not reading.renames:
        names = header
    elif not layout.columns and _is_data(header):
        raise InputError(
            f"line {before + 1} holds numbers, so the file seems to have no header. Give its "
            f"{width} column names as `columns`."
            + " To follow a file from its header on, use tail -n +1 -F."
            * reading.live
        )
    used = max((i + 1 for row in body for i, cell in enumerate(row) if cell.strip()), default=0)
    if len(names) < min(used, width) or any(name.strip() for name in names[width:]):
        named = "`columns`" if layout.columns else f"the header in line {before + 1}"
        count = f"only the name {names[0]!r}" if len(names) == 1 else f"{len(names)} names"
        raise InputError(f"{named} has {count}, but the rows have {width} cells.")
    decimal = layout.decimal or decimal_mark(islice(chain.from_iterable(body), 20_000))
    decimal = decimal or (usual.decimal if usual.separator == separator else None)
    names = column_names((names + [""] * width)[:width])
    padded = bool(re.search(f'{re.escape(separator)} +"[^"{re.escape(separator)}\\n]', head))
    return Dialect(separator, names, after, decimal, header, titles, padded)


def _shows_a_row(rows: list[Row]) -> bool:
    """Whether a header and a whole row below it have come, or a row with no header."""
    if not rows or (width := _width(rows)[0]) < 2:
        return False
    first, *below = rows[_below_titles(rows, width) :]
    whole = any(len(row.cells) >= len(first.cells) for row in below)
    return whole or (len(first.cells) > 2 and _is_data(first.cells))


def _separated(head: str, given: str | None) -> tuple[str, list[Row]]:
    """The separator that gives the most rows of one width, and those rows."""
    stated = re.match(r'"?sep=([\t !#-~])"?\n', head)
    csv.field_size_limit(max(csv.field_size_limit(), 3 * MAX_LINE))
    samples = {s: _sample(head, s) for s in given or (stated[1] if stated else "\t;|,")}
    separator = max(samples, key=lambda separator: _width(samples[separator])[1])
    return separator, samples[separator][bool(stated) :]


def _below_titles(rows: list[Row], width: int) -> int:
    """The first row that is over half as full as the fullest, and no short comment."""
    filled = [sum(bool(cell.strip()) for cell in row.cells) for row in rows]
    fullest = min(max(filled), width)  # a torn line runs on into the next
    first = next(i for i, count in enumerate(filled) if count > fullest / 2)
    while rows[first + 1 :] and (cells := rows[first].cells)[0][:1] == "#" and len(cells) < width:
        first += 1
    return first


def _sample(head: str, separator: str) -> list[Row]:
    """The first rows. A quoted cell may span lines, unless that swallows rows."""

    def rows(found: Iterable[tuple[int, list[str]]]) -> list[Row]:
        kept, before = [], 0
        for after, cells in found:
            if any(cell.strip() for cell in cells):
                kept.append(Row(before, after, cells))
            before = after
            if len(kept) == 200:
                break
        return kept

    def parse(lines: Iterable[str]) -> Any:
        return csv.reader(lines, delimiter=separator, skipinitialspace=True)

    reader = parse(io.StringIO(head))
    joined = rows((reader.line_num, cells) for cells in reader)
    if all(row.after == row.before + 1 for row in joined):
        return joined
    alone = rows(enumerate((next(parse([line])) for line in io.StringIO(head)), 1))
    (width, count), (other, others) = _width(joined), _width(alone)
    return alone if other >= width and others > count else joined


def _width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)


def _is_aligned(head: str, separator: str, width: int) -> bool:
    """Whether runs of spaces part more cells than the separator does, in the header as below."""
    lines = [line for line in head.split("\n", 200)[:200] if line.strip()]
    runs = [len(re.findall(r"[^\s,;|] {2,}(?=[^\s,;|])", line)) for line in lines]
    heading = any(n > 1 and separator not in line for n, line in zip(runs[:5], lines, strict=False))
    return heading and (width < 2 or sum(map(bool, runs)) > len(runs) / 2)


def _is_data(cells: list[str]) -> bool:
    """A quarter of the cells are numbers, other than column numbers: 0, 1, 2..."""
    numbers = [cell.strip() for cell in cells if is_number(cell)]
    counted = any(numbers == [str(i + k) for i in range(len(numbers))] for k in (0, 1))
    return len(numbers) >= len(cells) / 4 and not (counted and len(numbers) > 2)


def remembered(dialect: Dialect, respelt: bool) -> tuple[Layout, ...]:
    """What a later file of this kind may not show: a log's fields, or a mark that mattered."""
    if dialect.log and dialect.names:
        return (Layout(columns=dialect.names, separator="\t"),)
    if dialect.decimal and (respelt or dialect.separator == ";"):
        return (Layout.model_construct(separator=dialect.separator, decimal=dialect.decimal),)
    return ()
