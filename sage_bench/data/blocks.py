"""What every format's reader is told, and what it gives: blocks of text cells."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from sage_bench.data.layout import Layout
from sage_bench.data.memory import Allowance
from sage_bench.errors import InputError


class Block(NamedTuple):
    """Some rows of a table. Every column is dictionary-encoded text."""

    table: pa.Table
    """With numbers respelt as Python writes them."""
    written: pa.Table
    """The same cells as the file has them."""
    faults: dict[int, str]
    """Why each row that could not be read was not."""
    unset: str | None = None
    """Where rows may leave columns out, as in JSON: the cell that stands in for them."""
    layouts: tuple[Layout, ...] = ()
    """What the file showed of itself, and a later file of its kind may not."""


@dataclass
class Reading:
    """One pass over one file."""

    layout: Layout = field(default_factory=Layout)
    pick: Callable[[list[str]], list[str]] = list
    """From the file's column names to those worth reading."""
    named: Collection[str] = ()
    """The columns that are asked for by name. A JSON object of such a name stays one cell."""
    verbatim: Collection[str] = ()
    """Columns whose numbers need not be understood."""
    strict: bool = True
    """A row that cannot be read is an error. Otherwise it is one of its block's `faults`."""
    usual: Layout = field(default_factory=Layout)
    """How earlier files were written, which settles a decimal mark that this one does not show."""
    renames: bool = True
    """The layout's `columns` replace a header's names. Otherwise they only stand in for one."""
    live: bool = False
    """Rows are still arriving, so none may wait for a later one."""
    patient: bool = False
    """A live log whose first rows have no names is read on until a header comes."""
    allowance: Allowance = field(default_factory=Allowance)
    skipped: Counter[str] = field(default_factory=Counter)
    """How many lines of each kind held no row."""

    def fault(self, message: str) -> str:
        if self.strict:
            raise InputError(message)
        return message
