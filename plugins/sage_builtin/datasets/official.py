"""What the published datasets share: from their files to a table with its target and drops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import Field

import sage_bench as sb
from sage_builtin.datasets.classes import tidy_classes, two_classes
from sage_builtin.datasets.editions import Edition, Survey
from sage_builtin.meters.choice import Given, constraints_for

if TYPE_CHECKING:
    import pandas as pd

Target = Literal["two-class", "many-class"]
ADDRESS, PORT, CLOCK, LABEL = "an address", "a port number", "a clock", "a second label"


class Official(sb.Dataset):
    """A published dataset. Its files are known by their columns, wherever they were unpacked."""

    editions: ClassVar[Sequence[Edition]]
    """The first of these that is present is read."""
    meter: ClassVar[staticmethod | None] = None
    """Gives the table of the flow meter that wrote it."""
    ends: ClassVar[Literal["source", "both"]] = "source"
    """Which ends of its flows the attacker holds."""
    kind: ClassVar[str]
    """The column of attack types."""
    drops: ClassVar[Mapping[str, str]]
    categories: ClassVar[Sequence[str]]
    """The features that are not numbers."""
    spellings: ClassVar[Mapping[str, str]] = {}
    """Corrections to class names."""
    harmless: ClassVar[Sequence[str]] = ()
    """Patterns for the types, besides `normal`, that are no attacks."""
    carried: ClassVar[Sequence[str]] = ()
    """Dropped columns that the frame holds all the same, since they describe the flow."""

    target: Target = "many-class"
    """Tell attacks from normal traffic, or also the kinds of attack from each other."""
    keep: list[str] = Field(default=[])
    """Columns to use as features although they are dropped by default. Scores will be inflated."""
    drop: list[str] = Field(default=[])
    """More columns to leave out."""
    constraints: Given = "auto"
    """What a sender may do, as for `table`. By default, edits as the dataset's meter sees them."""

    def notes(self, frame: pd.DataFrame) -> list[str]:
        """What the report should say of these rows, before the `repairs`."""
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
        unread = dropped.keys() & self.drops.keys() - set(self.carried)  # a meter reads the rest
        used = [c for c in edition.columns if names[c] not in unread]
        text = [c for c in used if names[c] in {self.kind, *self.categories}]
        numbers = [c for c in used if c not in text]
        sheet = sb.read_table(
            chosen, edition.layout, numbers=numbers, categories=text, others=False
        )
        frame = sheet.frame[used].rename(columns=names)
        notes = [*sheet.notes, *self.notes(frame), *edition.notes]
        repairs = {name: how for name, how in self.repairs().items() if name not in dropped}
        sb.repair(frame, repairs)
        if passed:
            listed = ", ".join(passed[:5]) + (f" and {len(passed) - 5} more" * (len(passed) > 5))
            notes.append(f"Not read, as copies, other editions or other tables: {listed}.")
        spellings = {"normal": "normal", **self.spellings}
        frame[self.kind] = tidy_classes(frame[self.kind], spellings, edition.unlabelled)
        label, kinds = self.kind, frame[self.kind]
        merged = [k for k in kinds.cat.categories if any(fnmatchcase(k, p) for p in self.harmless)]
        if merged:
            plain = kinds.astype(object).mask(kinds.isin(merged), "normal")
            frame[label := "class"] = plain.astype("category")
            notes.append(f"These are no attacks, and count as normal: {', '.join(merged)}.")
        if self.target == "two-class":
            frame["class"], label = two_classes(frame[label], "normal"), "class"
        counts = (len(frame), int((kinds == "normal").sum()))
        own = sb.Sender(meter=self.meter(), ends=self.ends) if self.meter else None
        return sb.Table(
            frame,
            label,
            benign="normal",
            drop=dropped,
            attack_type=self.kind,
            files=[file.name for file in chosen],
            official_rows=edition.official_rows
            if len(frame) <= (edition.official_rows or 0)
            else None,
            partition=next((name for name, part in edition.parts.items() if part == counts), None),
            sample=edition.official_rows is None,
            constraints=constraints_for(frame, self.constraints, notes, own),
            notes=notes,
            repairs=repairs,
            layouts=[edition.layout for edition in self.editions if edition.headless],
            merged=["normal", *merged] if merged else (),
        )

    def _dropped(self, edition: Edition) -> dict[str, str]:
        names = [edition.rename.get(name, name) for name in edition.columns]
        computed = [name for name, how in self.repairs().items() if how.rate]
        features = [name for name in names + computed if name != self.kind]
        kept = {sb.find_column(name, features, "keep") for name in self.keep}
        asked = {sb.find_column(name, features, "drop"): "the suite drops it" for name in self.drop}
        return asked | {n: why for n, why in self.drops.items() if n in names and n not in kept}

    def _find(self, folder: Path) -> tuple[Edition, list[sb.File], list[str]]:
        """The edition to read, its files, and the names of the other tables."""
        survey = Survey(folder, self.editions)
        for edition in self.wanted():
            if chosen := survey.files(edition):
                return edition, chosen, survey.besides(chosen)
        if there := [edition.name for edition in self.editions if survey.files(edition)]:
            raise sb.InputError(
                f"{folder} holds the edition {there[0]!r}, and not {self.wanted()[0].name!r}. "
                f"Change `edition`, or get {self.origin}."
            )
        fetch = f"sage-bench data fetch {folder.name} --data-dir {quote(str(folder.parent))}"
        raise sb.InputError(
            f"No {folder.name} file is in {folder}. "
            + (f"Run `{fetch}`, or get" if self.downloads else "Get")
            + f" {self.origin} and put it there, zipped or not. {survey.misfits()}".rstrip()
        )


def on_github(repository: str, commit: str, hashes: Mapping[str, str]) -> list[sb.Download]:
    """The files of one commit, from each one's path and SHA-256."""
    home = f"https://raw.githubusercontent.com/{repository}/{commit}"
    return [sb.Download(Path(path).name, f"{home}/{path}", sha) for path, sha in hashes.items()]
