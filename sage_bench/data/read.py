"""Reading files into typed columns, whole or in chunks. Needs no torch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa

from sage_bench.data.cells import TEXT, Cells, Mixture
from sage_bench.data.files import File, list_files
from sage_bench.data.formats import SPARSE, read_blocks
from sage_bench.data.layout import UNNAMED, Layout, find_column, match_names
from sage_bench.data.threads import in_threads
from sage_bench.errors import InputError

Source = Path | File | IO[bytes]
"""A file on disk, a zip archive of them, one of its members, or a stream of bytes."""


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
) -> Sheet:
    """Read one file, or several with the same columns in any order.

    `numbers` and `categories` name columns that must be there, whatever their letter case, and
    settle their type and spelling. The `others` are numbers if they hold no word.
    """
    files: list[tuple[str, int]] = []
    notes: list[str] = []
    blocks: list[pa.Table] = []
    for file in _files(sources):
        tally: Counter[str] = Counter()
        parts = list(_blocks(file, layout, [*numbers, *categories], others, tally))
        files.append((file.name, sum(map(len, parts))))
        notes += [f"{file.name}: {count:,} {what}." for what, count in tally.items() if count]
        blocks += [_like(blocks[0], part, file.name) for part in parts] if blocks else parts
    if not sum(rows for _, rows in files):
        raise InputError(f"{', '.join(name for name, _ in files) or 'the archive'} has no rows.")
    columns = _join(blocks, [*numbers, *categories], files[0][0])
    sheet = _typed(columns, numbers, categories)
    return Sheet(sheet.frame, files, notes + sheet.notes, sheet.mixed)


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
    named = [*numbers, *categories]
    for file in _files(sources):
        for block in _blocks(file, layout, named, others, Counter()):
            if len(block):
                columns = _join([block], named, file.name)
                yield _typed(columns, numbers, columns.keys() - set(numbers))


def read_head(source: Source, layout: Layout | None = None) -> pd.DataFrame:
    """The first rows of one table as text, or only its columns if it has no row."""
    for file in _files(source):
        with closing(read_blocks(file, layout or Layout(), list, Counter())) as blocks:
            for block in blocks:
                columns = _join([block], [], file.name)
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


def _blocks(
    file: File, layout: Layout | None, named: list[str], others: bool, tally: Counter[str]
) -> Iterator[pa.Table]:
    """A file's blocks, with the `named` columns spelt as they were asked for."""
    spelling: dict[str, str] = {}

    def pick(names: list[str]) -> list[str]:
        spelling.update({found: name for name, found in match_names(named, names).items()})
        whole = others or len(spelling) < len(set(named))  # so that a message can suggest one
        return names if whole else [name for name in names if name in spelling]

    for block in read_blocks(file, layout or Layout(), pick, tally):
        renamed = block.rename_columns([spelling.get(name, name) for name in block.column_names])
        if SPARSE not in (block.schema.metadata or {}):
            for name in set(named) - set(renamed.column_names):
                find_column(name, block.column_names, file.name)
                raise InputError(f"{file.name}: two names match the column {name!r}.")
        elif not others:
            renamed = renamed.select([name for name in renamed.column_names if name in named])
        yield renamed.replace_schema_metadata(block.schema.metadata)


def _like(first: pa.Table, block: pa.Table, file: str) -> pa.Table:
    """A later file's block, with its columns spelt as the first file's are."""
    found = match_names(first.column_names, block.column_names)
    spelling = {theirs: ours for ours, theirs in found.items()}
    for table, other, fault in ((first, block, "lacks the"), (block, first, "has an extra")):
        odd = [
            name
            for name in table.column_names
            if name not in found and name not in spelling and not name.startswith(UNNAMED)
        ]
        if odd and SPARSE not in (other.schema.metadata or {}):
            raise InputError(f"{file} {fault} column {odd[0]!r}. All files need the same columns.")
    renamed = block.rename_columns([spelling.get(name, name) for name in block.column_names])
    return renamed.replace_schema_metadata(block.schema.metadata)


def _join(blocks: list[pa.Table], named: list[str], file: str) -> dict[str, list[pa.Array]]:
    """Each column's pieces. This empties `blocks`, so that memory is freed column by column."""
    columns: dict[str, list[pa.Array]] = {name: [] for b in blocks for name in b.column_names}
    unset = [(block.schema.metadata or {}).get(SPARSE, b"").decode() for block in blocks]
    for name in named:
        if name not in columns and not any(unset):  # Zeek leaves out a field that no row sets
            find_column(name, columns, file)
        columns.setdefault(name, [])
    for block, cell in zip(blocks, unset, strict=True):
        present = dict(zip(block.column_names, block.columns, strict=True))
        for name, pieces in columns.items():
            pieces += present[name].chunks if name in present else [_filled(cell, len(block))]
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
