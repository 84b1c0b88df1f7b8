"""JSON: one object a line, or one array of them. A nested value's column is `outer.inner`."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from sage_bench.data import meters
from sage_bench.data.blocks import Block, Reading
from sage_bench.data.cells import TEXT
from sage_bench.data.layout import UNNAMED, column_names, fold
from sage_bench.data.lines import DAMAGED, damage
from sage_bench.errors import InputError

BEGINS = re.compile(r'(\s*(//|/\*|#|```).*\n)*\s*(\[\s*)?\{\s*["}]|.*\n\{".*\}\n')
"""How JSON begins: even below a comment, or a line that is cut off, so that it is blamed."""
DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
PARSED_BYTES = 20
"""About how much memory a character of JSON takes once it is parsed."""
CELLS = 2**22
"""The most cells in one block. Rows that share few keys make far more than their text holds."""


def read_records(head: str, pieces: Iterator[str], reading: Reading) -> Iterator[Block]:
    """`head` is the first piece of the text."""
    if head.lstrip().startswith("["):
        whole = []
        for piece in chain([head], pieces):
            reading.allowance.spend(PARSED_BYTES * len(piece))
            whole.append(piece)
        if isinstance(values := _parsed("".join(whole), 1, reading), InputError):
            raise values
        yield from _blocks(values, reading)
        return
    opening = re.search(r'\{\s*"[^"\n]*"', head)
    line = 1
    for piece in chain([head], pieces):
        values = []
        for number, text in enumerate(piece.split("\n"), line):
            if text := text.lstrip("\ufeff").strip():
                values.append(value := _parsed(text, number, reading))
                # After a crash, the next record follows the torn one on its line.
                torn = isinstance(value, InputError) and opening
                if torn and (cut := text.rfind(torn[0], 1)) > 0:
                    after = _parsed(text[cut:], number, reading)
                    values += [after] * isinstance(after, dict)
        line += piece.count("\n")
        yield from _blocks(values, reading)


def flat(record: Mapping[str, Any], whole: Collection[str], prefix: str = "") -> dict[str, Any]:
    """A record with no object inside it, but for those whose folded names are in `whole`."""
    found: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict) and fold(f"{prefix}{key}") not in whole:
            found |= flat(value, whole, f"{prefix}{key}.")
        else:
            found[f"{prefix}{key}"] = value
    return found


def as_cell(value: Any, unset: str = "") -> str:
    """A value as a tab-separated log has it."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return ",".join(map(str, value)) or "(empty)"
    if isinstance(value, bool):
        return "T" if value else "F"
    return unset if value is None else str(value)


def _parsed(text: str, line: int, reading: Reading) -> Any:
    """The value, or an error that says why there is none."""
    try:
        return DECODER.decode(text)
    except json.JSONDecodeError as error:
        found, line = text[error.pos : error.pos + 30].partition("\n")[0], line + error.lineno - 1
        message = (
            f"line {line:,} is not valid JSON: {error.msg.removesuffix(' at')} at {found!r}. Write "
            "one object a line, or one array of objects, and no comments."
        )
        message = damage(line, reading) if found.startswith(DAMAGED) else message
    except RecursionError:
        message = f"line {line:,} is nested too deeply."
    return InputError(reading.fault(message))


def _blocks(values: Sequence[Any], reading: Reading) -> Iterator[Block]:
    whole = set(map(fold, reading.named))
    records: list[dict[str, Any]] = []
    faults = {}
    for i, value in enumerate(values):
        if type(value) is not dict:
            odd = "each JSON value must be an object that holds one row."
            faults[i], value = str(value) if type(value) is InputError else reading.fault(odd), {}
        records.append(flat(value, whole) if dict in map(type, value.values()) else value)
    spellings = _spellings(records)
    names = dict(zip(column_names(list(spellings)), spellings.values(), strict=True))
    unset = meters.unset_cell(set(map(fold, names)))
    wanted = {name: names[name] for name in reading.pick(list(names))} or {UNNAMED: []}
    size = max(1, CELLS // len(wanted))
    for start in range(0, len(records), size):
        part = records[start : start + size]
        table = pa.table({name: _column(part, keys, unset) for name, keys in wanted.items()})
        own = {i - start: fault for i, fault in faults.items() if start <= i < start + size}
        yield Block(table, table, own, unset)


def _spellings(records: list[dict[str, Any]]) -> dict[str, list[str]]:
    """Each column's keys. Those that fold alike are one, unless some record has two of them."""
    shapes = dict.fromkeys(map(tuple, records))
    alike: dict[str, list[str]] = {}
    for key in dict.fromkeys(chain.from_iterable(shapes)):
        alike.setdefault(fold(key), []).append(key)
    found: dict[str, list[str]] = {}
    for keys in alike.values():
        apart = len(keys) > 1 and any(len(set(keys).intersection(shape)) > 1 for shape in shapes)
        found |= {key: [key] for key in keys} if apart else {keys[0]: keys}
    return found


def _column(records: list[dict[str, Any]], keys: list[str], unset: str) -> pa.Array:
    values: list[Any] = [None] * len(records)
    for key in keys:
        values = [*map(dict.get, records, [key] * len(records), values)]
    cells = [v if type(v) is str else as_cell(v, unset) for v in values]
    try:
        return pa.array(cells, TEXT)
    except UnicodeError:  # JSON can escape half of a character
        return pa.array([cell.encode(errors="replace").decode() for cell in cells], TEXT)
