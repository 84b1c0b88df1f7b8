"""Reading the columns that a guard needs from a file or a pipe, in bounded memory."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sage_bench.data.blocks import Block, Reading
from sage_bench.data.cells import TEXT, Cells
from sage_bench.data.files import File, list_files
from sage_bench.data.formats import read_blocks
from sage_bench.data.layout import Layout, find_column, fold, match_names
from sage_bench.data.memory import Allowance
from sage_bench.data.pipes import Pipe
from sage_bench.errors import InputError
from sage_bench.guard.intake import Batch, Intake, lacks

FEW_ROWS = 20
"""A live log may begin with this many lines of another kind, and still be the right one."""
Part = tuple[Batch, pd.DataFrame]
"""Some rows, and their cells to keep."""


def ways_to_read(given: Layout, trained: Sequence[Layout]) -> list[Reading]:
    """What the user says comes first, then what a file shows, then what the training file had."""
    stated = given.model_dump(exclude_unset=True)
    usual = next((layout for layout in reversed(trained) if layout.decimal), Layout())
    own = [layout.model_copy(update={"decimal": None}) for layout in trained]
    first = [layout.model_copy(update={"columns": None, "separator": None}) for layout in own[:1]]
    tried = [layout.model_copy(update=stated) for layout in [*first, Layout(), *own]]
    ways = [
        Reading(layout, strict=False, usual=usual, renames=bool(given.columns))
        for layout in {layout.model_dump_json(): layout for layout in tried}.values()
    ]
    return [*ways, replace(ways[0], patient=True)]


@dataclass
class Stream:
    """One input, as batches. Once a row has been read, a fault costs only the rows it touches."""

    intake: Intake
    ways: Sequence[Reading]
    keep: Sequence[str]
    note: Callable[[str], None]
    _kept: dict[str, str] = field(default_factory=dict)
    """The name that each column to keep has in the output."""
    _seen: set[str] = field(default_factory=set)
    _noted: set[str] = field(default_factory=set)
    _sums: Any = 0
    _rows: int = 0

    def parts(self, source: Path | IO[bytes] | Pipe) -> Iterator[Part]:
        """A file with no row gives one empty part."""
        if isinstance(source, Path) and (source.is_fifo() or source.is_char_device()):
            with source.open("rb", buffering=0) as pipe:  # it can be read only once
                yield from self.parts(pipe)
            return
        if isinstance(source, Path):
            files = list_files(source)
        else:
            files = [File(source if isinstance(source, Pipe) else Pipe(source), "the input")]
        begun = False
        for file in files:
            self._sums = self._rows = 0
            try:
                for block in self._blocks(file):
                    if len(block.table):
                        yield self._part(block)
                        begun = True
            except InputError as error:
                if not begun:
                    raise
                yield self._part(_unread(1, f"{error} No later row of it is read."))
        if not begun:
            yield self._part(_unread(0))
        for name in self.keep if self._seen else ():
            if name not in self.intake.repairs:
                find_column(name, self._seen, "--keep")

    def _blocks(self, file: File) -> Iterator[Block]:
        """Read in the first way under which the file has our columns."""
        pipe, faults = file.source if isinstance(file.source, Pipe) else None, []
        verbatim = [name for name in self.keep if not self.intake.sources([name])]
        named = [*self.intake.repairs, *self.keep]
        for way in self.ways:
            reading = replace(
                way, pick=self._pick, named=named, verbatim=verbatim, allowance=Allowance()
            )
            with closing(read_blocks(file, reading)) as blocks:
                try:
                    if (first := next(blocks, None)) is None:
                        return
                    self._require_fit(first, file.name, reading.live)
                except InputError as error:
                    faults.append(error)
                    if pipe:
                        pipe.rewind()
                    continue
                if pipe:
                    pipe.forget()
                yield from chain([first], blocks)
                return
        raise next((fault for fault in faults if "no column" in str(fault)), faults[0])

    def _pick(self, names: list[str]) -> list[str]:
        sources, kept = self.intake.sources(names), match_names(self.keep, names)
        if self.intake.lacking(sources) or len(kept) < len(set(self.keep)):
            return names  # so that a message can suggest one
        return [name for name in names if name in {*sources.values(), *kept.values()}]

    def _require_fit(self, block: Block, place: str, live: bool) -> None:
        """Refuse a file that is wrong as a whole."""
        names, rows = block.table.column_names, len(block.table)
        sure = not live or rows > FEW_ROWS
        if sure and 1 < rows == len(block.faults):
            raise InputError(f"{place}: {block.faults[min(block.faults)]}")
        lacking = self.intake.lacking(self.intake.sources(names))
        optional = block.unset and not self.intake.is_foreign(lacking)
        if lacking and (block.unset is None or (sure and not optional)):
            try:
                find_column(lacking[0], names, place)
            except InputError as error:
                more = f" It also lacks {', '.join(lacking[1:9])}." * (len(lacking) > 1)
                raise InputError(f"{error}{more}") from None
        for name in self.keep:
            misspelt = difflib.get_close_matches(fold(name), map(fold, names), cutoff=0.8)
            if block.unset is None or (misspelt and name not in self.intake.repairs):
                find_column(name, names, f"--keep ({place})")

    def _part(self, block: Block) -> Part:
        table, rows = block.table, pd.RangeIndex(len(block.table))
        names, faults = table.column_names, block.faults
        self._seen.update(names if len(faults) < len(rows) else ())
        sources = self.intake.sources(names)
        lacking = self.intake.lacking(sources)
        if lacking and (block.unset is None or self.intake.is_foreign(lacking)):
            faults = dict.fromkeys(rows, lacks(lacking)) | faults
        unset = pa.chunked_array([pa.repeat(block.unset or "", len(rows)).cast(TEXT)])
        given = {name: Cells(table[source]) for name, source in sources.items()}
        batch = self.intake.batch(
            given | dict.fromkeys(lacking, Cells(unset)), rows, faults, self._note_once
        )
        self._refuse_total(batch)
        found, kept = match_names(self.keep, names), {}
        for name in self.keep:
            cells = block.written[found[name]] if name in found else unset
            title = self._kept.setdefault(name, found.get(name, name))
            kept[title] = cells.cast(pa.string()).to_pandas()
        return batch, pd.DataFrame(kept, rows)

    def _refuse_total(self, batch: Batch) -> None:
        """A last row whose numbers are the sums of those above it, in whatever language."""
        if not len(batch.errors):
            return
        numbers = np.array([batch.frame[name].to_numpy() for name in self.intake.numbers], float)
        numbers = np.where(batch.absent, 0, numbers.reshape(batch.absent.shape))
        self._sums, self._rows = self._sums + numbers.sum(1), self._rows + len(batch.errors)
        last = numbers[:, -1]
        summed = np.isclose(2 * last, self._sums, rtol=1e-4, atol=0)[last != 0]
        if self._rows > 10 and len(summed) > 1 and summed.all():
            batch.refuse(np.array([-1]), lambda _: "it holds the totals of the rows above it.")

    def _note_once(self, message: str) -> None:
        if (column := message.partition(": ")[0]) not in self._noted:
            self._noted.add(column)
            self.note(message)


def _unread(rows: int, reason: str = "") -> Block:
    nothing = pa.table({"": pa.nulls(rows, TEXT)})
    return Block(nothing, nothing, dict.fromkeys(range(rows), reason))
