"""For `table`: the latest rows, to test on."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import sage_bench as sb

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd


def latest(times: pd.Series, share: float, form: str | None) -> np.ndarray:
    """Which rows are the latest `share`. Rows of one instant stay together."""
    import numpy as np

    if times.hasnans:
        row = times.isna().argmax() + 1
        raise sb.InputError(f"time: data row {row:,} has no {times.name!r}.")
    order = _instants(times, form) if times.dtype == "category" else times.to_numpy()
    edge = np.quantile(order, 1 - share, method="lower")
    held = order > edge if (order > edge).any() else order == edge
    if held.all():
        raise sb.InputError(f"time: every row has the same {times.name!r}.")
    return held


def _instants(times: pd.Series, form: str | None) -> np.ndarray:
    """Each row's rank in time. Dates that fit both day first and month first must agree."""
    import pandas as pd

    written = times.cat.categories
    guesses: list[dict[str, Any]] = [{"format": "ISO8601"}, {}, {"dayfirst": True}]
    readings = []
    for options in [{"format": form}] if form else guesses:
        try:
            with warnings.catch_warnings(action="ignore"):
                parsed = pd.to_datetime(written, utc=True, **options)
        except ValueError:
            continue
        readings.append(pd.Series(parsed).rank(method="dense"))
        if "format" in options:
            break
    if not readings or readings[0].hasnans or not readings[0].equals(readings[-1]):
        fault = "may have the day or the month first" if len(readings) > 1 else "fit no one format"
        raise sb.InputError(
            f"time: the values of {times.name!r}, such as {written[0]!r}, {fault}. Set "
            '`time_format`, such as "%d/%m/%Y %H:%M".'
        )
    return readings[0].to_numpy()[times.cat.codes]
