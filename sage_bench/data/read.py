"""Reading files into typed columns. Needs no torch."""

from __future__ import annotations

import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pandas as pd


@dataclass
class Sheet:
    """What some files hold: float64 columns, NaN where missing, and categorical ones."""

    frame: pd.DataFrame
    files: list[str]
    notes: list[str]


def read_table(paths: Path | Sequence[Path]) -> Sheet:
    """Read one file, or several with the same columns."""
    paths = [paths] if isinstance(paths, Path) else paths
    with tempfile.TemporaryDirectory() as scratch:
        plain = []
        for path in paths:
            if path.suffix == ".zip":
                with zipfile.ZipFile(path) as archive:
                    names = [name for name in archive.namelist() if "__MACOSX" not in name]
                    plain += [archive.extract(name, scratch) for name in names]
            else:
                plain.append(str(path))
        frame = duckdb.read_csv(plain, all_varchar=True, comment="").df()
    for name in frame:
        try:
            frame[name] = frame[name].astype(float)
        except ValueError:
            frame[name] = frame[name].astype("category")
    return Sheet(frame, [path.name for path in paths], [])
