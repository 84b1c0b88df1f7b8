"""LUFlow."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import sage_bench as sb
from sage_builtin.datasets.editions import Edition
from sage_builtin.datasets.official import CLOCK, PORT, Official, Target, on_github
from sage_builtin.meters import joy

if TYPE_CHECKING:
    import numpy as np

DAYS = {
    "2020.07.08": (11_835_325, "93d8f0416079863c36241a29bb25cbdc373924a9eab905c2a25f9dac35bc460a"),
    "2020.07.09": (11_090_360, "709197f30e3a7688afc44279e1cd708fb910281ebc1eefa6898b835c844c4d0c"),
    "2020.07.11": (12_960_719, "a8d12080542959276c384ea88c3b624fcb34475edf45717a6cbe2359862d5ead"),
    "2020.12.16": (9_990_778, "5942de3dbd84a82c45948d5356c88aceefa24186656c815700513163ef037860"),
    "2020.12.21": (6_474_055, "4345cc20289623a0131074f28a114d921bf8d897ea9ef983e586144e8711d1a0"),
    "2021.01.05": (11_982_518, "b7738994b62ce066316a52553c261e2652565ba94ea01dc3cbb9f1ae213f7523"),
}
"""The size of each day's CSV file, and the SHA-256 of its archive."""
FLOWS = Edition(
    "flows",
    header=(
        "avg_ipt,bytes_in,bytes_out,dest_ip,dest_port,entropy,num_pkts_out,num_pkts_in,proto,"
        "src_ip,src_port,time_end,time_start,total_entropy,label,duration"
    ),
    parts={},
    official_rows=None,
    files={f"{day}.csv": size for day, (size, _) in DAYS.items()},
    notes=["This is a sample: a few days of a capture that ran for many months."],
)
DECEMBER = 1_606_780_800
"""The start of December 2020, in seconds since 1970."""


class Luflow(Official):
    """Six days of real flows at Lancaster University, split by time (Mills et al., IEEE TNSM).

    July 2020 trains, and December and January test. Rows that the authors left undecided are out.
    """

    origin = f"the days {', '.join(DAYS)} from https://github.com/ruzzzzz/LUFlow"
    downloads = on_github(
        "ruzzzzz/LUFlow",
        "db7847140f3ca4d6468ce3045b5b62abc92df980",
        {f"{day[:4]}/{day[5:7]}/{day}.zip": sha256 for day, (_, sha256) in DAYS.items()},
    )
    meter = staticmethod(joy.luflow)
    ends = "both"
    editions = (FLOWS,)
    kind = "label"
    categories = ("proto", "src_ip", "dest_ip")
    spellings: ClassVar = {"benign": "normal"}
    carried = ("src_port", "dest_port", "time_start")
    drops: ClassVar = {
        **dict.fromkeys(["src_ip", "dest_ip"], "an address, as the number of its network"),
        **dict.fromkeys(["src_port", "dest_port"], PORT),
        **dict.fromkeys(["time_start", "time_end"], CLOCK),
        "avg_ipt": "it wraps around, and nearly only in normal rows",
    }

    target: Target = "two-class"
    """LUFlow has one kind of attack, which "many-class" calls `malicious`."""

    def load(self, folder: Path) -> sb.Table:
        table = super().load(folder)
        undecided = table.frame[self.kind] == "outlier"
        frame = table.frame[~undecided].reset_index(drop=True)
        for name in frame.select_dtypes("category"):
            frame[name] = frame[name].cat.remove_unused_categories()
        if not (frame["time_start"] >= 1e10).all():
            raise sb.InputError(f"{folder}: some rows have no 'time_start' in microseconds.")
        late = _seconds(frame["time_start"].to_numpy()) >= DECEMBER
        if late.all() or not late.any():
            raise sb.InputError(
                f"{folder} needs days from before December 2020 to train on, and later ones to "
                f"test on. Get {self.origin}."
            )
        notes = [
            *table.notes,
            f"{undecided.sum():,} rows that the authors left undecided (`outlier`) are left out.",
            f"Split by time: the {late.sum():,} rows from December 2020 on are the test rows.",
        ]
        return replace(table, frame=frame, test=late, notes=notes)


def _seconds(stamps: np.ndarray) -> np.ndarray:
    """A stamp is ten digits of seconds, and then microseconds without their leading zeros."""
    import numpy as np

    return stamps // 10 ** (np.floor(np.log10(stamps)) - 9)
