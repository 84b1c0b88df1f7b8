"""Writing a guard's answers as CSV."""

from __future__ import annotations

import io
import re
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import pandas as pd

from sage_bench.data.output import replacing
from sage_bench.data.spreadsheet import write_csv
from sage_bench.errors import InputError, printable

HEADER = re.compile(rb"(^|,)prediction,score,defense(,radius)?(,attack_score,error)?\r?\n")


@dataclass
class Tally:
    rows: int = 0
    errors: int = 0
    first_error: str = ""
    classes: Counter[str] = field(default_factory=Counter)


def require_replaceable(out: Path, source: Path) -> None:
    """Only earlier verdicts, or an empty file, may be replaced."""
    if not out.is_file():
        return
    if source.exists() and out.samefile(source):
        raise InputError(f"--out {out} is an input of this command. Name another file.")
    with out.open("rb") as file:
        if (line := file.readline(2**20)) and not HEADER.search(line):
            raise InputError(f"--out {out} exists and holds no verdicts. Name another file.")


def write(answers: Iterable[pd.DataFrame], out: Path | None, live: bool) -> Tally:
    """To `out`, or else standard output. A file appears once it is whole, unless it is `live`."""
    tally = Tally()
    target: IO[bytes] | None = None
    with ExitStack() as stack:
        for part in answers:
            write_csv(part, buffer := io.StringIO(), header=target is None)
            if target is None:
                target = stack.enter_context(replacing(out, live)) if out else sys.stdout.buffer
            text = buffer.getvalue()
            if target.isatty():
                text = "\n".join(map(printable, text.split("\n")))
            target.write(text.encode())
            target.flush()
            errors = part["error"].dropna()
            tally.rows, tally.errors = tally.rows + len(part), tally.errors + len(errors)
            tally.first_error = tally.first_error or next(iter(errors), "")
            tally.classes.update(part["prediction"].value_counts().to_dict())
    return tally
