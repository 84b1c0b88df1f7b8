"""Numbers written with a decimal comma or with marks between thousands."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sage_bench.data.cells import matches

SPACES = " '\u00a0\u202f\u2019"
MARKS = [mark.encode() for mark in SPACES + ","]
BEFORE, AFTER = "^\\s*[-+(\u2212]?", r" ?%?[-)]?\s*$"
EITHER = BEFORE + r"[1-9]\d{0,2}[.,]\d{3}" + AFTER
"""1.234 and 1,234 may each be about one or about a thousand."""
IPV4 = r"^\s*[12]?\d?\d(\.(1\d\d|2[0-5]\d)){3}\s*$"
"""The addresses that look like a number with points between its thousands."""
STYLES = {
    mark: rf"{BEFORE}(\d+|[1-9]\d{{0,2}}([{group}{SPACES}]\d{{3}})+)([{mark}]\d+)?"
    rf"([eE][-+]?\d+)?{AFTER}"
    for mark, group in (".,", ",.")
}


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that more of these cells need, or None where none shows it."""
    point, comma = (re.compile(style) for style in STYLES.values())
    marked = (cell for cell in set(cells) if not cell.isalnum() and not re.match(IPV4, cell))
    lead = sum(bool(point.match(cell)) - bool(comma.match(cell)) for cell in marked)
    return None if not lead else "." if lead > 0 else ","


def with_points(
    values: pa.Array, mark: str | None, separator: str, usual: str | None
) -> tuple[pa.Array, np.ndarray | None]:
    """Cells with their numbers respelt as Python writes them, and any that could be read two ways.

    `mark` is the file's decimal mark, if it shows one. The `usual` one only settles a doubt.
    """
    raw = values.buffers()[2].to_pybytes()
    points = mark == "," or (mark is None and separator == ";")
    if not (points and b"." in raw) and not any(sign in raw for sign in MARKS):
        return values, None
    if mark is None:
        commas = matches(values, ",")
        unclear = matches(values, EITHER) & (points or commas)
        if unclear.any() and not usual:
            return values, unclear
        shown = decimal_mark(values.filter(commas)[:1000].to_pylist())
        mark = shown or (usual if unclear.any() else None) or "."
    group = "," if mark == "." else "."
    bare = pc.replace_substring_regex(values, f"[{group}{SPACES}]", "")
    numbers = matches(values, STYLES[mark]) & ~matches(values, IPV4)
    respelt = pc.if_else(numbers, pc.replace_substring(bare, ",", "."), values)
    return values if respelt.equals(values) else respelt, None
