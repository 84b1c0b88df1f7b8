"""CSV files in which users' text stays text when a spreadsheet opens them."""

import re
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
HARMLESS = re.compile(r"(?s:.)|-(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
"""A lone sign, a common category in flow logs, and a negative number, such as the class -1."""


def write_csv(frame: pd.DataFrame, target: Path | IO[str], header: bool = True) -> None:
    """Write `frame`, with an apostrophe before any text that would be read as a formula."""
    safe = frame.rename(columns=_as_text)
    for i, dtype in enumerate(frame.dtypes):
        column = frame.iloc[:, i]
        if dtype == "float32":  # Arrow spells numbers several times as fast
            safe.isetitem(i, pa.array(column).cast(pa.string()).to_numpy(zero_copy_only=False))
        elif not pd.api.types.is_numeric_dtype(dtype) and _may_hold_formulas(column):
            safe.isetitem(i, column.map(_as_text))
    safe.to_csv(target, index=False, header=header, lineterminator="\n")


def _may_hold_formulas(column: pd.Series) -> bool:
    return (
        not isinstance(column.dtype, pd.StringDtype) or column.str.startswith(FORMULA_STARTS).any()
    )


def _as_text(cell: Any) -> Any:
    formula = isinstance(cell, str) and cell.startswith(FORMULA_STARTS)
    return f"'{cell}" if formula and not HARMLESS.fullmatch(cell) else cell
