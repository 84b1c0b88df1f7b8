"""A dataset's own cleaning, stated as data, so that a guard can do the same to raw rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sage_bench.settings import Settings


class Rate(Settings):
    """`(the sum of the columns - less) / per`, or 0 where `per` is not positive."""

    columns: list[str]
    less: float = 0
    per: str

    @property
    def inputs(self) -> list[str]:
        return [*self.columns, self.per]


class Repair(Settings):
    """How one raw column becomes the dataset's."""

    alias: str | None = None
    """The column's name in other files of the dataset."""
    absent_is_zero: bool = False
    """A missing cell is 0. In a category, so is every spelling of zero, such as 0x00."""
    flag: bool = False
    """A number other than 0 and 1 is 0."""
    rate: Rate | None = None
    """How to compute the column for rows that lack it."""


def repair(frame: pd.DataFrame, repairs: Mapping[str, Repair]) -> None:
    """Mend these columns of `frame` in place, where it has them or what they are computed from."""
    for name, how in repairs.items():
        if name not in frame and how.rate and set(how.rate.inputs) <= set(frame):
            total, per = sum(frame[c] for c in how.rate.columns), frame[how.rate.per]
            frame[name] = ((total - how.rate.less) / per).where(per > 0, 0)
        elif name in frame and not pd.api.types.is_numeric_dtype(frame[name]):
            frame[name] = repair_text(frame[name], how)
        elif name in frame and (how.absent_is_zero or how.flag):
            values = frame[name].to_numpy()
            if how.flag or np.isnan(values).any():  # to replace a column is to copy it twice
                frame[name] = repair_numbers(values, how.absent_is_zero, how.flag)


def repair_numbers(values: np.ndarray, absent_is_zero: Any, flag: Any) -> np.ndarray:
    """For a column and its settings, or for a row and the settings of each column."""
    return np.where((absent_is_zero & np.isnan(values)) | (flag & (values != 1)), 0.0, values)


def repair_text(column: pd.Series, how: Repair) -> pd.Series:
    if not how.absent_is_zero:
        return column
    values = [v if v.lower().removeprefix("0x").strip("0.") else "0" for v in column.cat.categories]
    return pd.Series(pd.Categorical([*values, "0"]).take(column.cat.codes.to_numpy()), column.index)
