"""Telling a quoted cell that spans lines from a stray quotation mark, which would swallow rows."""

from __future__ import annotations

import csv
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sage_bench.data.cells import contains, matches
from sage_bench.data.dialect import Dialect, is_number
from sage_bench.data.lines import MAX_LINE


class Records(NamedTuple):
    texts: pa.Array
    """Each record's text, with its line break."""
    lines: np.ndarray
    """The line at which each begins, counting from 0."""
    unclosed: list[int]
    """The lines that a quotation mark makes unreadable."""
    held: str = ""
    """The last lines, whose quoted cell the next piece may close."""


def join_quoted(lines: pa.Array, dialect: Dialect, live: bool, last: bool) -> Records:
    """Join the lines of each record. A line with a stray mark stands alone, the mark as text."""
    separator, quote = re.escape(dialect.separator), dialect.quote
    inside = f"{quote}(?:[^{quote}]|{quote}{quote})*"
    cell = f"(?:{inside}{quote})?(?:[^{quote}{separator}][^{separator}]*)?"
    left_open = f"^(?:{cell}{separator})*{inside}$"
    marked = np.flatnonzero(contains(lines, quote))  # a far quicker test, which most lines fail
    if not len(openings := marked[matches(lines.take(marked), left_open)]):
        return Records(lines, np.arange(len(lines)), [])
    closings = np.flatnonzero(~matches(pc.binary_join_element_wise(quote, lines, ""), left_open))
    texts, kept = lines.to_pylist(), np.ones(len(lines), bool)
    unclosed, held = [], ""
    for i in openings:
        if not kept[i]:
            continue
        later = closings[closings.searchsorted(i, "right") :]
        end = later[0] + 1 if len(later) else len(texts)
        stray = _swallows_a_row(texts[i], texts[i + 1 : min(end, i + 20)], dialect, live)
        if not stray and len(later):
            if len(_cells(whole := "".join(texts[i:end]), dialect)) == len(dialect.names):
                texts[i], kept[i + 1 : end] = whole, False
                continue
        elif not stray and not last and sum(map(len, texts[i:])) <= MAX_LINE:
            held, kept[i:] = "".join(texts[i:]), False
            break
        cells = texts[i].removesuffix("\n").split(dialect.separator)
        if sum(cell.startswith(quote) for cell in cells) > 1 or len(cells) != len(dialect.names):
            unclosed.append(int(i))
        quoted = (quote + cell.replace(quote, 2 * quote) + quote for cell in cells)
        texts[i] = dialect.separator.join(quoted) + "\n"
    return Records(pa.array(texts, pa.string()).filter(kept), np.flatnonzero(kept), unclosed, held)


def _swallows_a_row(opening: str, following: list[str], dialect: Dialect, live: bool) -> bool:
    """Whether a following line is a row like the opening one. When live, any whole row will do."""

    def numbers(cells: list[str]) -> set[int]:
        return {i for i, cell in enumerate(cells) if is_number(cell)}

    own, width = opening.split(dialect.separator), len(dialect.names)
    for line in following:
        for cells in _cells(line, dialect), line.split(dialect.separator):
            if len(cells) != width:
                continue
            ours, theirs = numbers(own), numbers(cells)
            if (ours & theirs or ours == theirs) if len(own) == width else live and theirs:
                return True
    return False


def _cells(record: str, dialect: Dialect) -> list[str]:
    """Nothing, unless it is well quoted."""
    options = {"delimiter": dialect.separator, "quotechar": dialect.quote, "strict": True}
    try:
        return next(csv.reader([re.sub(f"(?<={dialect.quote}) +", "", record)], **options))  # type: ignore[arg-type]
    except csv.Error:
        return []
