"""Reading the columns that a guard needs from a file or a pipe, in bounded memory."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import IO, Any

import pandas as pd

from sage_bench.data.files import File, list_files
from sage_bench.data.formats import SPARSE, read_blocks
from sage_bench.data.layout import Layout, find_column
from sage_bench.data.read import read_chunks
from sage_bench.errors import InputError
from sage_bench.guard.intake import Intake


class Replay(io.RawIOBase):
    """Reads a pipe from its start again: `seen` holds what earlier readers took from it."""

    def __init__(self, pipe: IO[bytes], seen: bytearray, remember: bool):
        self.pipe, self.seen, self.remember, self.position = pipe, seen, remember, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = bytes(self.seen[self.position : self.position + len(buffer)])
        if not data:
            data = self.pipe.read(len(buffer))
            self.seen += data if self.remember else b""
        self.position += len(data)
        buffer[: len(data)] = data
        return len(data)


def typed_chunks(
    source: Path | IO[bytes],
    layouts: Sequence[Layout],
    intake: Intake,
    keep: Sequence[str],
    note: Callable[[str], None],
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Pairs of the guard's columns and those to `keep`. A file with no row gives one empty pair."""
    if isinstance(source, Path) and source.exists() and not (source.is_file() or source.is_dir()):
        with source.open("rb") as pipe:  # a named pipe, which can be read only once
            yield from typed_chunks(pipe, layouts, intake, keep, note)
        return
    noted: set[str] = set()
    empty = True
    for opened in _openers(source):
        layout, present, sparse = _head(opened, layouts)
        if not present:
            continue
        place = opened(True).name
        sources = intake.sources(present, place, sparse)
        kept = [name if sparse else find_column(name, present, place) for name in keep]
        numbers = [spelt for name, spelt in sources.items() if name not in intake.categories]
        text = [name for name in dict.fromkeys([*sources.values(), *kept]) if name not in numbers]
        for sheet in read_chunks(
            opened(False), layout, numbers=numbers, categories=text, others=False
        ):
            for message in sheet.notes:
                column, words, _ = message.partition(": ")
                if words and column.startswith("Column") and column not in noted:
                    noted.add(column)
                    note(message)
            typed = {name: sheet.frame[spelt] for name, spelt in sources.items()}
            yield pd.DataFrame(typed), sheet.frame[kept].convert_dtypes()  # port 80, not 80.0
            empty = False
    if empty:
        yield intake.frame(pd.DataFrame(columns=list(intake.repairs))), pd.DataFrame(columns=keep)


def _openers(source: Path | IO[bytes]) -> list[Callable[[bool], File]]:
    """For each table, a function that gives it from its start, told if it will be asked again."""
    if isinstance(source, Path):
        return [lambda again, file=file: file for file in list_files(source)]  # type: ignore[misc]
    seen = bytearray()
    return [lambda again: File(Replay(source, seen, again), "the input")]  # type: ignore[arg-type]


def _head(
    opened: Callable[[bool], File], layouts: Sequence[Layout]
) -> tuple[Layout, list[str], bool]:
    """The first layout that reads a table, its columns, and whether rows may leave some out."""
    faults = []
    for layout in layouts:
        try:
            with closing(read_blocks(opened(True), layout, list, Counter())) as blocks:
                for block in blocks:
                    unset = (block.schema.metadata or {}).get(SPARSE)
                    return layout, block.column_names, bool(unset)
            return layout, [], True
        except InputError as error:
            faults.append(error)
    raise faults[-1]
