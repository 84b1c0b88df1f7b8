"""A user's own files."""

from __future__ import annotations

import glob
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import Field, model_validator

import sage_bench as sb
from sage_builtin.datasets.classes import (
    find_benign,
    merge_benign,
    sounding_harmless,
    tidy_classes,
    two_classes,
)
from sage_builtin.datasets.events import Events
from sage_builtin.datasets.labels import join_labels, named_after, tidy_labels
from sage_builtin.datasets.leaks import ADDRESS, CLOCK, LABEL, find_leaks
from sage_builtin.datasets.official import Target
from sage_builtin.datasets.times import latest
from sage_builtin.meters.captures import START
from sage_builtin.meters.choice import Given, constraints_for
from sage_builtin.meters.proposal import Proposal, propose
from sage_builtin.meters.suricata import HEXADECIMAL

if TYPE_CHECKING:
    import pandas as pd

OTHER_FILES = ("test", "labels", "events")


class OwnTable(sb.Dataset, sb.Layout):
    """Your own rows: CSV, TSV, Parquet, xlsx, ARFF, JSON, Zeek logs or packet captures."""

    path: Path | list[Path]
    """A file, a folder or a pattern such as "logs/conn.*.gz", or a list of them."""
    label: str
    """The column that holds each row's class."""
    label_from: Literal["file", "folder"] | None = None
    """Make the `label` column from the name of each row's file, or of its folder."""
    benign: str | int | list[str | int] | None = None
    """The harmless classes: a name, a pattern such as "backup-*", or a list of them. Several
    become one, `benign`. By default those called benign or normal, or 0 of 0 and 1."""
    target: Target = "many-class"
    """Keep the label's classes, or merge all but the benign one into `attack`."""
    attack_type: str | None = None
    """A column with a finer label, to break scores down by. Never a feature."""
    drop: list[str] = Field(default=[])
    """Columns that are not features."""
    auto_drop: bool = True
    """Also drop what looks like an identifier, address, port, clock or second label."""
    keep: list[str] = Field(default=[])
    """Columns that `auto_drop` must leave alone."""
    numbers: list[str] = Field(default=[])
    """Columns to read as numbers. Any other text in them is a missing cell."""
    categories: list[str] = Field(default=[])
    """Columns to read as categories, even where they hold numbers."""
    unfold: list[str] = Field(default=[])
    """Categories whose every value is encoded apart, however rare, as your own model needs."""
    labels: Path | list[Path] | None = None
    """Other files that hold the `label` column, joined to the rows on `key`."""
    key: str | None = None
    """The column that identifies a row in both `path` and `labels`, such as Zeek's uid."""
    events: Path | list[Path] | None = None
    """For captures: make `label` from a table of `address`, `start`, `end` and `class`."""
    time_zone: str | None = None
    """The zone of the times in `events` that state none, such as "UTC" or "Europe/Stockholm"."""
    unlabelled: str | None = None
    """The class of rows that have no label. Without it, such a row is an error."""
    test: Path | list[Path] | None = None
    """Files of test rows, in place of a random tenth."""
    time: str | None = None
    """Test on the latest rows by this column, in place of a random tenth."""
    time_format: str | None = None
    """How `time` or the times of `events` are written, such as "%d/%m/%Y %H:%M"."""
    test_share: float = Field(default=0.1, gt=0, lt=1)
    """The share of the rows that `time` sets aside."""
    group: str | None = None
    """Rows with the same value in this column, such as a host, stay on one side of every split."""
    constraints: Given = "auto"
    """What a sender may do: a flow meter's name, a table of `columns`, stated constraints, or
    "none". By default the meter whose columns the file has."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if (self.labels is None) != (self.key is None):
            raise ValueError("`labels` and `key` go together.")
        sources = [f"`{key}`" for key in ("labels", "label_from", "events") if getattr(self, key)]
        if sources[1:]:
            raise ValueError(f"{' and '.join(sources)} exclude each other.")
        if self.time_zone and not self.events:
            raise ValueError("`time_zone` is for the times of `events`.")
        if self.time_zone and self.time_zone not in (zones := available_timezones()):
            hint = sb.nearest_choice(self.time_zone, zones)
            raise ValueError(f"there is no time zone {self.time_zone!r}. {hint}")
        if self.time and (self.test or self.group):
            raise ValueError("`time` chooses the test rows, so it excludes `test` and `group`.")
        for first, second in (("keep", "drop"), ("numbers", "categories")):
            if both := sb.match_names(getattr(self, first), getattr(self, second)):
                raise ValueError(f"{next(iter(both))!r} is in both `{first}` and `{second}`.")
        return self

    def files(self, folder: Path) -> list[Path]:
        self._spelt()
        return [path for setting in ("path", *OTHER_FILES) for path in self._paths(setting)]

    def load(self, folder: Path) -> sb.Table:
        return self._spelt()._load()

    def hints(self, table: sb.Table) -> dict[str, Any]:
        """For `init`: attack classes that sound harmless, and columns that could split the rows."""
        classes = sorted(set(table.frame[table.label].unique()) - {table.benign})
        return {
            "likely": sounding_harmless(classes),
            "clock": next((n for n, why in table.drop.items() if why.startswith(CLOCK)), None),
            "address": next((n for n, why in table.drop.items() if why == ADDRESS), None),
        }

    def propose(self, features: pd.DataFrame) -> Proposal | None:
        """The `constraints` that `init` offers for rows that no known meter wrote."""
        return propose(features)

    def _paths(self, setting: str) -> list[Path]:
        """The files that a setting names. Those of `path` exclude those of the others."""
        given, found = getattr(self, setting) or [], []
        for path in given if isinstance(given, list) else [given]:
            sb.refuse_url(path)
            hits = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
            files = [file for hit in hits for file in sb.list_folder(hit) or [hit]]
            if not files or any(file.is_dir() for file in files):
                beside = [p.name for p in path.parent.glob("*")]
                hint = f" {sb.nearest_choice(path.name, beside)}" if beside else ""
                raise sb.InputError(f"{setting}: there is no file {path}.{hint}")
            found += files
        taken = (
            [p for other in OTHER_FILES for p in self._paths(other)] if setting == "path" else []
        )
        paths = {p.resolve(): p for p in found if p.resolve() not in map(Path.resolve, taken)}
        if setting == "path" and not paths:
            raise sb.InputError("path: it names no file besides those of the other settings.")
        return list(paths.values())

    def _spelt(self) -> Self:
        """These settings, with each column spelt as the first file has it."""
        first, *others = self._paths("path")
        own = list(sb.read_head(first, self))
        joined = list(sb.read_head(self._paths("labels")[0], self._layout)) if self.labels else own

        def spell(name: str, setting: str) -> str:
            found = sb.match_names([name], joined if setting in ("label", "attack_type") else own)
            if setting == "label" and self._maker and found:
                raise sb.InputError(f"{self._maker}: {first.name} has a column {name!r} already.")
            # Other files, or later rows of JSON, may have a column that these rows lack.
            if found or setting in lists or (setting == "label" and self._maker):
                return found.get(name, name)
            try:
                return sb.find_column(name, joined, f"{setting} ({first.name})")
            except sb.InputError as error:
                if setting == "label" and START in joined:
                    raise sb.InputError(
                        f'{first.name} has flows, but no classes. Set `label_from` to "file" or '
                        '"folder", or `events` to a table of address, start, end and class.'
                    ) from None
                if setting != "label" or not (others or sb.list_files(first)[1:]):
                    raise
                hint = (
                    'If each file or folder is one class, set `label_from` to "file" or "folder".'
                )
                raise sb.InputError(f"{error} {hint}") from None

        single = ("label", "attack_type", "key", "time", "group")
        lists = ("drop", "keep", "numbers", "categories")
        listed = {s: [spell(name, s) for name in getattr(self, s)] for s in lists}
        typed = listed["numbers"] + listed["categories"]
        listed["categories"] += [name for name in HEXADECIMAL if name in own and name not in typed]
        return self.model_copy(
            update={s: spell(getattr(self, s), s) for s in single if getattr(self, s)} | listed
        )

    @property
    def _maker(self) -> str | None:
        """The setting that makes the label column, where no file holds it."""
        return "label_from" if self.label_from else "events" if self.events else None

    @property
    def _layout(self) -> sb.Layout:
        """The layout of the label files, which have their own header."""
        return sb.Layout(encoding=self.encoding)

    def _load(self) -> sb.Table:
        import numpy as np

        labels = [name for name in (self.label, self.attack_type) if name]
        text = [*self.categories, *filter(None, [self.group, self.key])]
        learn, test = (
            [file for path in self._paths(setting) for file in sb.list_files(path)]
            for setting in ("path", "test")
        )
        text += [
            name for name in labels if not self.key and (name != self.label or not self._maker)
        ]
        events = None
        if paths := self._paths("events"):  # before the captures, which take long
            events = Events(paths, self._layout, self.time_format, self.time_zone)
        sheet = sb.read_table(
            learn + test, self, numbers=self.numbers, categories=text, partial=True
        )
        frame, notes, files = sheet.frame, sheet.notes, [name for name, _ in sheet.files]
        if self.label_from:
            frame[self.label] = named_after(learn + test, sheet, self.label_from)
        if events:
            notes += events.label(frame, self.label)
            files += [name for name, _ in events.sheet.files]
        if self.key:
            other = sb.read_table(
                self._paths("labels"), self._layout, categories=[self.key, *labels], others=False
            )
            notes += other.notes + join_labels(frame, other.frame, self.key)
            files += [name for name, _ in other.files]
        notes += tidy_labels(sheet, self.label, self.unlabelled)
        if self.attack_type:
            frame[self.attack_type] = tidy_classes(frame[self.attack_type])
        harmless = self._harmless(frame[self.label], notes)
        dropped = self._dropped(frame, harmless)
        for name in (name for name in sheet.partial if name not in dropped):
            raise sb.InputError(f"{sheet.partial[name]} If it is no feature, list it in `drop`.")
        if mixed := {name: what for name, what in sheet.mixed.items() if name not in dropped}:
            raise sb.MixedColumns(mixed)
        features = frame.drop(columns=[*dropped, *labels])
        if features.columns.empty:
            reasons = "; ".join(f"{name!r} ({why})" for name, why in dropped.items())
            raise sb.InputError(f"every column is dropped: {reasons}. Spare some with `keep`.")
        if words := list(features.select_dtypes("category")):
            notes.append(f"Read as categories: {', '.join(words)}. Other features are numbers.")
            notes += [note for name in words for note in _lookalikes(frame[name])]
        held = None
        if test:
            held = np.arange(len(frame)) >= sum(rows for _, rows in sheet.files[: len(learn)])
        elif self.time:
            held = latest(frame[self.time], self.test_share, self.time_format)
        label, kind, benign = self.label, self.attack_type, None
        if kind is None and (self.target == "two-class" or harmless[1:]):
            frame[kind := f"{label} (as read)"] = frame[label]
        if harmless:
            frame[label], benign = merge_benign(frame[label], harmless)
        if self.target == "two-class":
            if benign is None:
                raise sb.InputError('target = "two-class" needs `benign`, the harmless class.')
            frame[label] = two_classes(frame[label], benign)
        return sb.Table(
            frame,
            label,
            benign,
            dropped,
            attack_type=kind,
            test=held,
            group=frame[self.group].cat.codes.to_numpy() if self.group else None,
            files=files,
            constraints=constraints_for(frame, self.constraints, notes),
            notes=notes,
            layouts=self._layouts(sheet, dropped),
            merged=harmless if harmless[1:] else (),
            unfold=[sb.find_column(name, frame, "unfold") for name in self.unfold],
        )

    def _harmless(self, labels: pd.Series, notes: list[str]) -> list[str]:
        given = self.benign if isinstance(self.benign, list) else [self.benign]
        names = [str(name) for name in given if name is not None]
        found = find_benign(labels, names)
        listed = ", ".join(map(repr, found))
        if found[1:]:
            notes.append(f"These harmless classes count as one: {listed}.")
        elif found and not names:
            notes.append(f"The benign class is taken to be {listed}; `benign` overrules that.")
        return found

    def _layouts(self, sheet: sb.Sheet, dropped: dict[str, str]) -> list[sb.Layout]:
        """How a guard is to read. A live log has the fields of a labelled one, less its labels."""
        layouts = [sb.Layout(**self.model_dump(include=set(sb.Layout.model_fields)))]
        labels = {self.label, self.attack_type, *(n for n, why in dropped.items() if LABEL in why)}
        for found in sheet.layouts:
            unlabelled = found.columns and [name for name in found.columns if name not in labels]
            for columns in [found.columns, unlabelled][: 1 + (unlabelled != found.columns)]:
                changes = {"encoding": self.encoding, "columns": columns}
                layouts.append(found.model_copy(update=changes))
        return layouts

    def _dropped(self, frame: pd.DataFrame, harmless: list[str]) -> dict[str, str]:
        found = find_leaks(frame, self.label, harmless)
        kept = {column for name in self.keep for column in _columns(name, frame, "keep")}
        dropped = {n: why for n, why in found.items() if self.auto_drop and n not in kept}
        for name in [column for given in self.drop for column in _columns(given, frame, "drop")]:
            if name == self.label:
                raise sb.InputError(f"drop: {name!r} is the label, which is never a feature.")
            dropped[name] = found.get(name, "the suite drops it")
        roles = {self.key: "the labels' key", self.time: "a clock", self.group: "the split's group"}
        dropped |= {name: why for name, why in roles.items() if name and name not in kept}
        return {name: dropped[name] for name in frame if name in dropped}


def _columns(name: str, frame: pd.DataFrame, setting: str) -> list[str]:
    """The column of that name, or else all those that were nested in it."""
    nested = [column for column in frame if column.startswith(f"{name}.")]
    whole = sb.match_names([name], frame) or not nested
    return [sb.find_column(name, frame, setting)] if whole else nested


def _lookalikes(column: pd.Series) -> list[str]:
    """A note on common values that may be one. They stay apart, as Zeek's `history` needs."""
    counts = column.value_counts(sort=False)
    values = counts.index[counts >= max(5, len(column) / 1000)].astype(str)
    plain = values.str.normalize("NFKC").str.casefold().str.removesuffix(".")
    if plain.is_unique:
        return []
    first, second = values[plain == plain[plain.duplicated()][0]][:2]
    return [f"Column {column.name!r}: {first!r} and {second!r} are read as different values."]
