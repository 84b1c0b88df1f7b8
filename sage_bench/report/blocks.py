"""What a report is made of. Blocks hold plain text; each output format escapes it for itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sage_bench.errors import printable
from sage_bench.report.stats import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Bold(str):
    """Text to stress."""


class Code(str):
    """A command, to be copied as it stands."""


Cell = str | int | Estimate | None
"""None is a score that is missing."""


@dataclass
class Heading:
    text: str
    level: int = 2
    console: bool = False
    """Whether the console shows the block too. The report shows every block."""


@dataclass
class Text:
    """A paragraph, whole or as parts of which some are `Bold` or `Code`."""

    parts: str | Sequence[str]
    bullet: bool = False
    console: bool = False


@dataclass
class Table:
    """Also written as CSV and LaTeX, in files called after `name`."""

    name: str
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    labels: int = 1
    """How many columns name the row. They are repeated where a console is too narrow."""
    console: bool = False
    spare: Sequence[str] = ()
    """Columns that a narrow console shows without intervals, and then leaves out in this order."""

    def is_numeric(self, column: int) -> bool:
        return any(isinstance(row[column], int | Estimate) for row in self.rows)


@dataclass
class Figure:
    """Panels under one legend. Each is a title and a function that draws on the axes given."""

    name: str
    title: str
    panels: Mapping[str, Callable[[Axes], object]]
    note: str = ""
    size: tuple[float, float] = (4.8, 3.2)
    """Of one panel, in inches."""
    across: int = 2
    """The most panels side by side."""
    console: bool = False


Block = Heading | Text | Table | Figure


def plain(cell: Cell) -> str:
    """A cell as one line of text, with control characters spelt out."""
    if cell is None:
        return "n/a"
    return printable(f"{cell:,}" if isinstance(cell, int) else str(cell))


def is_bold(cell: Cell) -> bool:
    return isinstance(cell, Bold) or (isinstance(cell, Estimate) and cell.bold)


def parts(text: Text) -> Sequence[str]:
    return [text.parts] if isinstance(text.parts, str) else text.parts


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def listed(names: Sequence[str], most: int = 6) -> str:
    """Names as a sentence gives them: "a, b and c"."""
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} and {len(names) - most + 1} others"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
