"""Flow features from sequences of packets."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def measure(packets: pd.DataFrame) -> pd.DataFrame:
    """One row for each flow, indexed by `flow` in ascending order.

    A packet has its `flow`, its `time` in seconds, its `size` in IP bytes, and whether it is a
    `reply`, in any order. Deviations are the population's. What cannot be measured is 0.
    """
    import pandas as pd

    packets = packets.sort_values("time", kind="stable", ignore_index=True)
    reply = packets["reply"].astype(bool)
    columns: dict[str, pd.Series] = {}
    for side, own in (("sent", packets[~reply]), ("reply", packets[reply])):
        sizes = own.groupby("flow")["size"]
        columns |= {f"{side}_packets": sizes.size(), f"{side}_bytes": sizes.sum()}
        columns |= _spread(f"{side}_size", own["size"], own["flow"])
        columns |= _spread(f"{side}_gap", own.groupby("flow")["time"].diff(), own["flow"])
    times = packets.groupby("flow")["time"]
    columns["seconds"] = times.max() - times.min()
    columns |= _spread("gap", times.diff(), packets["flow"])
    return pd.DataFrame(columns, columns["seconds"].index, dtype=float).fillna(0)


def _spread(name: str, values: pd.Series, flows: pd.Series) -> dict[str, pd.Series]:
    groups = values.groupby(flows)
    return {
        f"{name}_min": groups.min(),
        f"{name}_max": groups.max(),
        f"{name}_mean": groups.mean(),
        f"{name}_std": groups.std(ddof=0),
    }
