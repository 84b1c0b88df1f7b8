"""How flow meters write their files, as plugins declare it in the group `sage_bench.meters`.

The group is apart from the methods', so that reading a file imports no torch.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Log:
    """A tab-separated log in which lines that begin with `#` are no rows."""

    meter: str
    begins: str
    """A pattern for the start of such a log, or of its end as `tail` gives it."""
    header: str
    """What begins the line that names the fields."""
    restart: str
    """A log's first word. Within a line, it shows that the meter stopped there and began anew."""
    for_a_tab: str
    """What some logs have in place of a tab, in their header and their rows alike."""

    def starts(self, head: str) -> bool:
        return bool(re.match(self.begins, head)) or (head[:1] == "#" and f"\n{self.header}" in head)

    def fields(self, line: str) -> list[str]:
        return line.removeprefix(self.header).replace(self.for_a_tab, "\t").split("\t")


@dataclass(frozen=True)
class SparseRecords:
    """JSON records, known by their `keys`, that leave out a field whose cell is `unset`."""

    keys: tuple[str, ...]
    unset: str


@dataclass(frozen=True)
class Summary:
    """Three lines below a CSV file's rows, as patterns: a title, names, and their numbers."""

    title: str
    names: str
    numbers: str


@dataclass(frozen=True)
class Converter:
    """Makes a table of a kind of file that holds none."""

    begins: bytes
    """A pattern for the first bytes of such a file."""
    columns: tuple[str, ...]
    convert: Callable[[IO[bytes], Counter[str]], tuple[pa.Table | None, bool]] = field(repr=False)
    """Gives the rows, if any, and whether the file was cut short. It counts what it leaves out
    under words that can follow a number."""


@cache
def quirks() -> list[Log | SparseRecords | Summary | Converter]:
    points = sorted(entry_points(group="sage_bench.meters"), key=lambda point: point.name)
    return [quirk for point in points for quirk in point.load()]


def log_of(head: str) -> Log | None:
    return next((q for q in quirks() if isinstance(q, Log) and q.starts(head)), None)


def converter_of(start: bytes) -> Converter | None:
    converters = (q for q in quirks() if isinstance(q, Converter))
    return next((q for q in converters if re.match(q.begins, start, re.DOTALL)), None)


def unset_cell(keys: Container[str]) -> str:
    """What a record with these keys means by leaving a field out; empty if it may not."""
    sparse = (q for q in quirks() if isinstance(q, SparseRecords))
    return next((q.unset for q in sparse if all(key in keys for key in q.keys)), "")


def summaries() -> list[Summary]:
    return [quirk for quirk in quirks() if isinstance(quirk, Summary)]
