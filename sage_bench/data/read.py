"""Reading files into typed columns, whole or in chunks. Needs no torch."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa

from sage_bench.data.blocks import Block, Reading
from sage_bench.data.cells import TEXT, Cells, Mixture
from sage_bench.data.files import File, list_files, named
from sage_bench.data.formats import read_blocks
from sage_bench.data.layout import UNNAMED, Layout, column_names, find_column, match_names
from sage_bench.data.memory import Allowance
from sage_bench.data.threads import in_threads
from sage_bench.errors import InputError

Source = Path | File | IO[bytes]
"""A file on disk, a zip archive of them, one of its members, or a stream of bytes."""
TYPED_BYTES = 12
"""What one cell takes, as a code and then as a number."""


@dataclass
class Sheet:
    """What some files hold: float64 columns, NaN where missing, and categorical ones."""

    frame: pd.DataFrame
    files: list[tuple[str, int]] = field(default_factory=list)
    """Each file's name and number of rows, in the order of `frame`."""
    notes: list[str] = field(default_factory=list)
    """Every line that was skipped, and every word that was read as a missing number."""
    mixed: dict[str, Mixture] = field(default_factory=dict)
    """Undeclared columns that hold both numbers and words. `frame` has them as text."""
    partial: dict[str, str] = field(default_factory=dict)
    """Columns that only some of the files have, each with a sentence that says so."""
    layouts: list[Layout] = field(default_factory=list)
    """What the files showed of how they are written, and a later one may not."""

    def place(self, row: int) -> str:
        """Where the row at this position of `frame` came from."""
        for name, rows in self.files:
            if row < rows:
                return f"data row {row + 1:,} of {name}"
            row -= rows
        raise IndexError(row)


class MixedColumns(InputError):
    """Columns that could be numbers or categories. The user has to say which."""

    def __init__(self, mixed: dict[str, Mixture]):
        name, first = next(iter(mixed.items()))
        more = f" The same goes for {', '.join(map(repr, [*mixed][1:9]))}." * (len(mixed) > 1)
        fault = (
            f"numbers, but also {first.word}. List it"
            if first.likely
            else f"numbers with a unit or unusual marks, such as {first.word}. Save them as plain "
            "numbers, or list the column"
        )
        super().__init__(
            f"column {name!r} holds {fault} in `numbers` to read such cells as missing, or in "
            f"`categories`, or in `drop`.{more}"
        )
        self.mixed = mixed

    def __reduce__(self) -> tuple[type, tuple[dict[str, Mixture]]]:
        return type(self), (self.mixed,)


def read_table(
    sources: Source | Sequence[Source],
    layout: Layout | None = None,
    *,
    numbers: Collection[str] = (),
    categories: Collection[str] = (),
    others: bool = True,
    partial: bool = False,
) -> Sheet:
    """Read one file, or several with the same columns in any order.

    `numbers` and `categories` name columns that must be there, whatever their letter case, and
    settle their type and spelling. The `others` are numbers if they hold no word. With `partial`,
    some files may lack some of those.
    """
    asked, allowance = [*numbers, *categories], Allowance()
    whole = Sheet(pd.DataFrame())
    blocks: list[Block] = []
    for file in _files(sources):
        reading, rows = Reading(layout or Layout(), allowance=allowance), 0
        for block in _blocks(file, reading, asked, others):
            with named(file.name):
                cells = len(block.table) * block.table.num_columns
                allowance.spend(block.table.get_total_buffer_size() + 8 * cells)
            blocks.append(_like(blocks[0], block, file.name, whole.partial) if blocks else block)
            rows += len(block.table)
            whole.layouts += [found for found in block.layouts if found not in whole.layouts]
            if whole.partial and not partial:
                raise InputError(next(iter(whole.partial.values())))
        whole.files.append((file.name, rows))
        skipped = (+reading.skipped).items()
        whole.notes += [f"{file.name}: {count:,} {what}." for what, count in skipped]
    names = ", ".join(name for name, _ in whole.files)
    if not (rows := sum(rows for _, rows in whole.files)):
        raise InputError(f"{names or 'the archive'} has no rows.")
    with named(whole.files[0][0]):
        present = column_names([*{name: 0 for b in blocks for name in b.table.column_names}])
        Allowance(stored=allowance.stored).check(TYPED_BYTES * rows * len(present))
    for name in asked:
        find_column(name, present, names)
    sheet = _typed(_join(blocks, asked, others), numbers, categories)
    return replace(whole, frame=sheet.frame, notes=whole.notes + sheet.notes, mixed=sheet.mixed)


def read_chunks(
    sources: Source | Sequence[Source],
    layout: Layout | None = None,
    *,
    numbers: Collection[str] = (),
    categories: Collection[str] = (),
    others: bool = True,
) -> Iterator[Sheet]:
    """As `read_table`, a few megabytes at a time. The `others` are always categories.

    Only a workbook, a JSON array and piped Parquet are held in memory whole.
    """
    asked = [*numbers, *categories]
    for file in _files(sources):
        for block in _blocks(file, Reading(layout or Layout()), asked, others):
            for name in asked if block.unset == "" else ():  # a meter may leave a field out of all
                find_column(name, block.table.column_names, file.name)
            if len(block.table):
                columns = _join([block], asked, others)
                yield _typed(columns, numbers, columns.keys() - set(numbers))


def read_head(source: Source, layout: Layout | None = None) -> pd.DataFrame:
    """The first rows of one table as text, or only its columns if it has none or needs a meter."""
    for file in _files(source):
        with closing(read_blocks(file, Reading(layout or Layout()))) as blocks:
            for block in blocks:
                columns = _join([block], [], True)
                return _typed(columns, (), set(columns)).frame
    return pd.DataFrame()


def _files(sources: Source | Sequence[Source]) -> list[File]:
    files = []
    for source in sources if isinstance(sources, Sequence) else [sources]:
        if isinstance(source, str | Path):
            files += list_files(Path(source))
        else:
            files.append(source if isinstance(source, File) else File(source, "the input"))
    return files


def _blocks(file: File, reading: Reading, asked: list[str], others: bool) -> Iterator[Block]:
    """A file's blocks, with the `asked` columns spelt as they were asked for."""

    def pick(names: list[str]) -> list[str]:
        found = match_names(asked, names).values()
        whole = others or len(found) < len(set(asked))  # so that a message can suggest one
        return names if whole else [name for name in names if name in found]

    reading.pick, reading.named = pick, asked
    for block in read_blocks(file, reading):
        names = block.table.column_names
        found = match_names(asked, names)
        for name in set(asked) - found.keys() if block.unset is None else ():
            find_column(name, names, file.name)
            raise InputError(f"{file.name}: two names match the column {name!r}.")
        yield _renamed(block, found)


def _renamed(block: Block, spellings: dict[str, str]) -> Block:
    """`spellings` give the block's name for each of ours."""
    table = block.table
    if ours := {theirs: name for name, theirs in spellings.items() if theirs != name}:
        table = table.rename_columns([ours.get(name, name) for name in table.column_names])
    return block._replace(table=table, written=table)


def _like(first: Block, block: Block, file: str, partial: dict[str, str]) -> Block:
    """A later block, spelt as the first is. `partial` gains the columns that only one has."""
    block = _renamed(block, match_names(first.table.column_names, block.table.column_names))
    for one, other, fault in ((first, block, "lacks the"), (block, first, "has an extra")):
        odd = set(one.table.column_names).difference(other.table.column_names)
        for name in one.table.column_names if odd and other.unset is None else ():
            if name in odd and not name.startswith(UNNAMED):
                message = f"{file} {fault} column {name!r}. All rows need the same columns."
                partial.setdefault(name, message)
    return block


def _join(blocks: list[Block], asked: list[str], others: bool) -> dict[str, list[pa.Array]]:
    """Each column's pieces. This empties `blocks`, so that memory is freed column by column."""
    found = [name for block in blocks for name in block.table.column_names]
    columns: dict[str, list[pa.Array]] = {n: [] for n in found + asked if others or n in asked}
    unset = next((block.unset for block in blocks if block.unset), "")
    for table, *_ in blocks:
        present = dict(zip(table.column_names, table.columns, strict=True))
        for name, pieces in columns.items():
            pieces += present[name].chunks if name in present else [_filled(unset, len(table))]
    blocks.clear()
    return columns


def _filled(cell: str, rows: int) -> pa.Array:
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [cell])


def _typed(
    columns: dict[str, list[pa.Array]], numbers: Collection[str], categories: Collection[str]
) -> Sheet:
    typed: dict[str, object] = {}
    notes, mixed, gaps = [], {}, {}

    def parse(name: str) -> tuple[str, Cells]:
        return name, Cells(pa.chunked_array(columns.pop(name), TEXT))

    for name, cells in in_threads(parse, list(columns)):
        declared = name in numbers or name in categories
        if name.startswith(UNNAMED) and not declared and not len(cells.categories().categories):
            continue  # the trace of a separator at the end of each line
        if name in categories or (cells.words and name not in numbers):
            typed[name] = cells.categories()
            if name not in categories and (mixture := cells.mixture()):
                mixed[name] = mixture
            continue
        typed[name] = values = cells.numbers()
        if cells.words:
            notes.append(cells.note(name))
        if count := len(values) - int(np.isfinite(values).sum()):
            gaps[name] = count
    if gaps:
        listed = ", ".join(f"{name} ({count:,})" for name, count in list(gaps.items())[:12])
        more = f" and {len(gaps) - 12:,} more columns" if len(gaps) > 12 else ""
        notes.append(f"Missing or infinite numbers: {listed}{more}.")
    return Sheet(pd.DataFrame(typed, copy=False), notes=notes, mixed=mixed)
