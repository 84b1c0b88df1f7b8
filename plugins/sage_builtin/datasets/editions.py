"""The forms in which a dataset is published, and finding their files by their columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import sage_bench as sb

if TYPE_CHECKING:
    import pandas as pd

TABLES = {".csv", ".zip", ".gz", ".bz2", ".xz", ".zst", ".parquet"}


@dataclass(frozen=True)
class Edition:
    """One form in which the authors publish a dataset."""

    name: str
    header: str
    parts: Mapping[str, tuple[int, int]]
    """Each complete file or set of files: its number of rows, and how many of them are normal."""
    official_rows: int | None
    files: Mapping[str, int] = field(default_factory=dict)
    """Official names and sizes in bytes. Where such a file is present, no other is read."""
    headless: bool = False
    """The files leave the header out."""
    rename: Mapping[str, str] = field(default_factory=dict)
    """From this edition's column names to the dataset's."""
    unlabelled: str | None = None
    """The class of its rows with an empty label."""
    notes: Sequence[str] = ()
    """What the report should say of it."""

    @property
    def columns(self) -> list[str]:
        return self.header.split(",")

    @property
    def layout(self) -> sb.Layout:
        return sb.Layout(columns=self.columns if self.headless else None)

    def lacking(self, head: pd.DataFrame) -> list[str]:
        found = sb.match_names(self.columns, head)
        return [name for name in self.columns if name not in found]

    def names(self, file: sb.File) -> bool:
        """The file has one of the official names or sizes."""
        name = Path(file.name).name.casefold()
        return any(name.startswith(n.casefold()) or file.size == s for n, s in self.files.items())


class Survey:
    """The first rows of each table under a folder, and why each other one cannot be read."""

    def __init__(self, folder: Path, editions: Sequence[Edition]):
        self.editions = editions
        self.heads: dict[sb.File, pd.DataFrame] = {}
        self.faults: dict[sb.File, str] = {}
        for path in filter(_is_table, sb.list_folder(folder)):
            for file in sb.list_files(path, folder):
                if _is_table(Path(file.name)):
                    self._look(file)

    def _look(self, file: sb.File) -> None:
        faults = []
        for edition in [self.editions[0], *(e for e in self.editions if e.headless)]:
            try:
                self.heads[file] = sb.read_head(file, edition.layout).head(100)
                return
            except sb.InputError as error:
                if _width(file) == len(edition.columns):
                    raise  # it is this dataset's, and damaged
                faults.append(str(error))
        self.faults[file] = faults[0]

    def files(self, edition: Edition) -> list[sb.File]:
        """The edition's files. Of those that begin with the same rows, only the largest."""
        fitting = [file for file, head in self.heads.items() if not edition.lacking(head)]
        chosen = [file for file in fitting if edition.names(file)]
        # Of editions with the same columns, the last takes the files of no official name.
        if not chosen and edition is [e for e in self.editions if e.header == edition.header][-1]:
            chosen = [file for file in fitting if not any(e.names(file) for e in self.editions)]
        firsts: dict[str, sb.File] = {}
        for file in sorted(chosen, key=lambda file: (-file.size, file.member is not None)):
            firsts.setdefault(self.heads[file].to_csv(header=False), file)
        return list(firsts.values())

    def besides(self, chosen: list[sb.File]) -> list[str]:
        return [file.name for file in [*self.heads, *self.faults] if file not in chosen]

    def misfits(self) -> str:
        """Where no edition has a file: why the first few tables are not the dataset's."""
        lacks = [
            f"{file.name} lacks the column {self.editions[0].lacking(head)[0]!r}."
            for file, head in self.heads.items()
        ]
        return " ".join([*self.faults.values(), *lacks][:3])


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLES


def _width(file: sb.File) -> int:
    with suppress(sb.InputError), file.open() as stream:
        return stream.readline(10_000).count(b",") + 1
    return 0
