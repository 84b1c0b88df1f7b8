"""What the published datasets share: finding their files, and choosing the target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import Field

import sage_bench as sb

if TYPE_CHECKING:
    import pandas as pd

Target = Literal["two-class", "many-class"]
TABLES = {".csv", ".zip", ".gz", ".bz2", ".xz", ".zst", ".parquet"}
ADDRESS, PORT, CLOCK, LABEL = "an address", "a port number", "a clock", "a second label"


@dataclass(frozen=True)
class Edition:
    """One form in which the authors publish a dataset."""

    name: str
    header: str
    parts: Mapping[str, tuple[int, int]]
    """Each complete file or set of files: its number of rows, and how many of them are normal."""
    official_rows: int
    files: Mapping[str, int] = field(default_factory=dict)
    """Official names and sizes in bytes. Where such a file is present, no other is read."""
    headless: bool = False
    """The files leave the header out."""
    rename: Mapping[str, str] = field(default_factory=dict)
    """From this edition's column names to the dataset's."""

    @property
    def columns(self) -> list[str]:
        return self.header.split(",")

    @property
    def layout(self) -> sb.Layout:
        return sb.Layout(columns=self.columns if self.headless else None)


class Official(sb.Dataset):
    """A published dataset. Its files are known by their columns, wherever they were unpacked."""

    editions: ClassVar[Sequence[Edition]]
    """The first of these that is present is read."""
    constraints: ClassVar[staticmethod]
    """Gives what valid traffic is in this dataset, and what its sender controls."""
    kind: ClassVar[str]
    """The column of attack types."""
    drops: ClassVar[Mapping[str, str]]
    categories: ClassVar[Sequence[str]]
    """The features that are not numbers."""
    spellings: ClassVar[Mapping[str, str]] = {}
    """Corrections to class names."""

    target: Target = "many-class"
    """Tell attacks from normal traffic, or also the kinds of attack from each other."""
    keep: list[str] = Field(default=[])
    """Columns to use as features although they are dropped by default. Scores will be inflated."""
    drop: list[str] = Field(default=[])
    """More columns to leave out."""

    def tidy(self, frame: pd.DataFrame) -> list[str]:
        """Correct the labels in place, before the `repairs`. Gives notes for the report."""
        return []

    def repairs(self) -> dict[str, sb.Repair]:
        """How the columns of any edition become this dataset's."""
        return {new: sb.Repair(alias=old) for e in self.editions for old, new in e.rename.items()}

    def wanted(self) -> Sequence[Edition]:
        return self.editions

    def files(self, folder: Path) -> list[Path]:
        edition, chosen, _ = self._find(folder)
        self._dropped(edition)
        return list(dict.fromkeys(f.source for f in chosen if isinstance(f.source, Path)))

    def load(self, folder: Path) -> sb.Table:
        edition, chosen, passed = self._find(folder)
        dropped = self._dropped(edition)
        names = {c: edition.rename.get(c, c) for c in edition.columns}
        used = [c for c in edition.columns if names[c] not in dropped]
        text = [c for c in used if names[c] in {self.kind, *self.categories}]
        numbers = [c for c in used if c not in text]
        sheet = sb.read_table(
            chosen, edition.layout, numbers=numbers, categories=text, others=False
        )
        frame = sheet.frame[used].rename(columns=names)
        notes = [*sheet.notes, *self.tidy(frame)]
        repairs = {name: how for name, how in self.repairs().items() if name not in self.drop}
        sb.repair(frame, repairs)
        if passed:
            listed = ", ".join(passed[:5]) + (f" and {len(passed) - 5} more" * (len(passed) > 5))
            notes.append(f"Not read, as copies, other editions or other tables: {listed}.")
        frame[self.kind] = sb.tidy_classes(frame[self.kind], {"normal": "normal", **self.spellings})
        label = self.kind
        if self.target == "two-class":
            frame[label := "class"] = sb.two_classes(frame[self.kind], "normal")
        counts = (len(frame), int((frame[self.kind] == "normal").sum()))
        return sb.Table(
            frame,
            label,
            benign="normal",
            drop=dropped,
            attack_type=self.kind,
            files=[file.name for file in chosen],
            official_rows=edition.official_rows if len(frame) <= edition.official_rows else None,
            partition=next((name for name, part in edition.parts.items() if part == counts), None),
            constraints=sb.fit_constraints(self.constraints(), frame, notes),
            notes=notes,
            repairs=repairs,
            layouts=[edition.layout for edition in self.editions if edition.headless],
        )

    def _dropped(self, edition: Edition) -> dict[str, str]:
        names = [edition.rename.get(name, name) for name in edition.columns]
        features = [name for name in names if name != self.kind]
        kept = {sb.find_column(name, features, "keep") for name in self.keep}
        asked = {sb.find_column(name, features, "drop"): "the suite drops it" for name in self.drop}
        return asked | {n: why for n, why in self.drops.items() if n in names and n not in kept}

    def _find(self, folder: Path) -> tuple[Edition, list[sb.File], list[str]]:
        """The edition to read, its files, and the names of the other tables."""
        heads, faults = _heads(folder, self.editions)
        for edition in self.wanted():
            fitting = [file for file, head in heads.items() if _fits(head, edition)]
            official = [file for file in fitting if _is_official(file, edition)]
            others = [f for f in fitting if not any(_is_official(f, e) for e in self.editions)]
            if chosen := _distinct(
                official or ([] if self._needs_name(edition) else others), heads
            ):
                return edition, chosen, [f.name for f in [*heads, *faults] if f not in chosen]
        near = [*faults.values(), *(_lack(f, h, self.editions[0]) for f, h in heads.items())]
        fetch = f"sage-bench data fetch {folder.name} --data-dir {quote(str(folder.parent))}"
        raise sb.InputError(
            f"No {folder.name} file is in {folder}. "
            + (f"Run `{fetch}`, or get" if self.downloads else "Get")
            + f" {self.origin} and put it there, zipped or not. {' '.join(near[:3])}".rstrip()
        )

    def _needs_name(self, edition: Edition) -> bool:
        """A later edition has the same columns, so only a name or size tells this one."""
        later = self.editions[self.editions.index(edition) + 1 :]
        return any(other.columns == edition.columns for other in later)


def _heads(
    folder: Path, editions: Sequence[Edition]
) -> tuple[dict[sb.File, pd.DataFrame], dict[sb.File, str]]:
    """The first rows of each table under `folder`, and why each other file cannot be read."""
    heads: dict[sb.File, pd.DataFrame] = {}
    faults: dict[sb.File, str] = {}
    layouts = [None, *(edition.layout for edition in editions if edition.headless)]
    for path in sb.list_folder(folder):
        for file in sb.list_files(path, folder) if path.suffix.lower() in TABLES else []:
            for layout in layouts if Path(file.name).suffix.lower() in TABLES else []:
                try:
                    heads[file] = sb.read_head(file, layout).head(100)
                    break
                except sb.InputError as error:
                    if _width(file) == len((layout and layout.columns) or editions[0].columns):
                        raise  # it is this dataset's, and damaged
                    faults.setdefault(file, str(error))
    return heads, {file: fault for file, fault in faults.items() if file not in heads}


def _width(file: sb.File) -> int:
    with suppress(sb.InputError), file.open() as stream:
        return stream.readline(10_000).count(b",") + 1
    return 0


def _fits(head: pd.DataFrame, edition: Edition) -> bool:
    return len(sb.match_names(edition.columns, head)) == len(edition.columns)


def _lack(file: sb.File, head: pd.DataFrame, edition: Edition) -> str:
    missing = [name for name in edition.columns if not sb.match_names([name], head)]
    return f"{file.name} lacks the column {missing[0]!r}." if missing else f"{file.name} is there."


def _is_official(file: sb.File, edition: Edition) -> bool:
    name = Path(file.name).name.casefold()
    return any(name.startswith(n.casefold()) or file.size == s for n, s in edition.files.items())


def _distinct(files: list[sb.File], heads: Mapping[sb.File, pd.DataFrame]) -> list[sb.File]:
    """Of files that begin with the same rows, the largest. Unpacked ones are quicker to read."""
    firsts: dict[str, sb.File] = {}
    for file in sorted(files, key=lambda file: (-file.size, file.member is not None)):
        firsts.setdefault(heads[file].to_csv(header=False), file)
    return list(firsts.values())
