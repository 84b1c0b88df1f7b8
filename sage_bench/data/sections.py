"""Sorting a delimited file's lines into rows, headers, and lines that are neither."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sage_bench.data import meters
from sage_bench.data.blocks import Reading
from sage_bench.data.cells import contains, matches
from sage_bench.data.dialect import Dialect, is_number
from sage_bench.data.layout import column_names, fold
from sage_bench.data.lines import DAMAGED, damage
from sage_bench.data.quotes import Records, join_quoted

IDLE = "blank lines or repeated headers were skipped"
SUMMARY = "lines of totals were skipped"
TOTAL = "(grand |sub-?)?(totals?|sum|average|mean)"


class Section(NamedTuple):
    """Rows under one header."""

    dialect: Dialect
    texts: pa.Array
    lines: np.ndarray
    """The number of each row's first line."""
    faults: dict[int, str]
    """By line number."""


def sections(pieces: Iterable[str], dialect: Dialect, reading: Reading) -> Iterator[Section]:
    """`pieces` begin at the file's first row. The first section may be empty; no other is."""
    sorter, line, held = _Sorter(dialect, reading), dialect.start + 1, ""
    for piece in chain(pieces, [None]):
        if piece is None and not held:
            return
        text, first = held + (piece or ""), line == dialect.start + 1
        if dialect.padded:
            text = re.sub(f"(?<={re.escape(dialect.separator)}) +(?={dialect.quote})", "", text)
        if dialect.log and dialect.log.for_a_tab in text:
            text = sorter.with_tabs(dialect.log, text)
        lines = _split(text)
        records = Records(lines, np.arange(len(lines)), [])
        if dialect.quote and dialect.quote in text:
            records = join_quoted(lines, sorter.dialect, reading.live, last=piece is None)
        for section in sorter.sort(records, line, damaged=DAMAGED in text):
            if len(section.lines) or first:
                yield section
            first = False
        held, line = records.held, line + len(lines) - records.held.count("\n")


class _Sorter:
    """Follows the header as it changes, where files were joined or a log was rotated."""

    def __init__(self, dialect: Dialect, reading: Reading):
        self.dialect, self.reading = dialect, reading
        self.known = {fold(c): c.strip() for c in dialect.header if c.strip() and not is_number(c)}
        given = zip(map(fold, dialect.header), dialect.names, strict=False)
        self.renamed = dict(given) if reading.layout.columns else {}
        self.footer = 0
        """The last line of a meter's summary."""
        self.spaced = False
        separator = re.escape(dialect.separator)
        cells = [rf' *"?{re.escape(cell.strip())} *"?' for cell in dialect.header]
        idle = [rf'(?:[{separator} \t\x1a]|"")*', "```"]
        idle += [title for title in map(re.escape, dialect.titles[:5]) if len(title) < 2000]
        if dialect.comment:
            idle.append(f"{dialect.comment}.*")

        def idle_or(header: str) -> str:
            return "^\ufeff?(?:" + "|".join(idle + [header] * (len(header) < 2000)) + ")\n$"

        self.idle = idle_or(separator.join(cells))
        self.total = rf'^[{separator} "]*{TOTAL}:?[ "]*{separator}[-+.,%e\d\s"{separator}]*$'
        summaries = meters.summaries()
        self.summary = "|".join(rf"^({s.title}|{s.names})[,\s]*$" for s in summaries) or "$^"
        wide = len(dialect.names) - 1
        footers = [rf"{s.numbers},*\n" for s in summaries if s.names.count(",") != wide]
        # Arrow compiles a pattern anew for each piece, so this has only the header's start.
        maybe_idle = idle_or(separator.join(cells[:4]) + f"(?s:{separator}.*)?" * bool(cells[4:]))
        self.no_row = f"^(?:{'|'.join([maybe_idle, self.total, self.summary, *footers])})"
        longest = sorted(self.known, key=len)[-3:]
        names = "|".join("[ _.-]*".join(map(re.escape, name[:60])) for name in longest)
        self.a_name = rf"(?:^|{separator})\W*(?:{names})"
        # A header ends in at least half of the known names, with no number among them.
        last = min(max(len(self.known) // 2, 2), 12)
        number, cell = r"\d+(?:\.\d*)?", f'(?:[^{separator}"]*|"[^"]*")'
        self.ends_as_a_row = (
            rf'{separator} *(?:{number}|"{number}")(?:{separator}{cell}){{0,{last - 1}}}\n$'
        )

    def with_tabs(self, log: meters.Log, text: str) -> str:
        """In a log whose header has something else for a tab, so have its rows."""
        header = f"^{re.escape(log.header)}.*{re.escape(log.for_a_tab)}"
        first = text.partition("\n")[0]
        self.spaced |= bool(re.search(header, text, re.MULTILINE))
        self.spaced |= len(log.fields(first)) == len(self.dialect.names) > first.count("\t") + 1
        return text.replace(log.for_a_tab, "\t") if self.spaced else text

    def sort(self, records: Records, line: int, damaged: bool) -> Iterator[Section]:
        texts, lines = records.texts, records.lines + line
        unclosed = "a quotation mark in line {:,} is never closed. Repair or delete that line."
        faults = {line + i: unclosed.format(line + i) for i in records.unclosed}
        unusual = self._unusual(texts, damaged)
        rows, start = np.ones(len(texts), bool), 0
        rows[unusual] = ~matches(texts.take(unusual), self.idle)
        if log := self.dialect.log:
            headers = matches(texts.take(unusual), f"^{re.escape(log.header)}")
        else:
            self.reading.skipped[IDLE] += int((~rows).sum())
            headers = np.zeros(len(unusual), bool)

        def section(end: int) -> Section:
            part = slice(start, end)
            kept = texts[part] if rows[part].all() else texts[part].filter(rows[part])
            return Section(self.dialect, kept, lines[part][rows[part]], faults)

        for i in unusual[rows[unusual] | headers]:
            text, number = texts[i].as_py().removesuffix("\n"), int(lines[i])
            names, fault, rows[i] = self._judge(text, number)
            if fault:
                faults[number] = fault
            if names and names != self.dialect.names[: len(names)] + self._lost(names):
                yield section(i + 1)
                self.dialect, start = replace(self.dialect, names=names), i + 1
        yield section(len(texts))

    def _unusual(self, texts: pa.Array, damaged: bool) -> np.ndarray:
        """The lines that may be no rows.

        A pattern that is tied to one end of a line stops after a few characters. One that is not
        costs half as much as parsing, so it sees only the lines that the others leave in doubt.
        """
        found = matches(texts, self.no_row)
        if damaged:
            found |= contains(texts, DAMAGED)
        if self.dialect.log:
            found |= contains(texts, self.dialect.log.restart)
        if self.known:
            wordy = np.flatnonzero(~matches(texts, self.ends_as_a_row))
            found[wordy] |= matches(texts.take(wordy), self.a_name)
        return np.flatnonzero(found)

    def _lost(self, names: list[str]) -> list[str]:
        """The named columns that the present header has beyond the number of `names`."""
        return [n for n in self.dialect.names[len(names) :] if not n.startswith("Unnamed: ")]

    def _judge(self, text: str, line: int) -> tuple[list[str] | None, str, bool]:
        """An unusual line's column names if it is a header, its fault, and if it stays a row."""
        torn = f"line {line:,} is cut off, and a new header follows: {text[:60]!r}."
        if DAMAGED in text:
            return None, damage(line, self.reading), True
        if (log := self.dialect.log) and text.startswith(log.header):
            return column_names(log.fields(text)), "", False
        if log and log.restart in text:
            return None, torn, True
        footer = re.match(self.summary, text, re.IGNORECASE)
        total = re.match(self.total, text, re.IGNORECASE)
        if footer or line == self.footer or (total and self.reading.strict):
            self.footer = line + 1 if footer and "," in text.strip(", ") else 0
            self.reading.skipped[SUMMARY] += 1
            return None, "", False
        if total:
            return None, f"line {line:,} holds totals, not a row: {text[:60]!r}.", True
        cells = next(csv.reader([text.lstrip("\ufeff")], delimiter=self.dialect.separator))
        found = [fold(cell) in self.known for cell in cells]
        absent = self.known.keys() - set(map(fold, cells))
        if len(absent) > len(self.known) / 2 or sum(found) < 2:
            return None, "", True
        before = cells[: found.index(True)]
        cut = [name for name in absent if before and fold(before[-1].strip('"')).endswith(name)]
        if cut:
            cells = [self.known[max(cut, key=len)], *cells[len(before) :]]
        if any(map(is_number, cells)):
            return None, "", True
        names = column_names([self.renamed.get(fold(cell), cell) for cell in cells])
        self.reading.skipped[IDLE] += not cut
        return names, torn * bool(cut), bool(cut)


def _split(text: str) -> pa.Array:
    """The lines, each with its line break, in one buffer."""
    data = text.encode()
    offsets = np.fromiter(chain([0], map(len, io.BytesIO(data))), np.int32).cumsum(dtype=np.int32)
    return pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))
