"""Edits to flows whose packets are known, so that they may go anywhere."""

from __future__ import annotations

import numpy as np
import pandas as pd
import torch
from torch import Tensor, inf

from sage_bench.threats.formulas.values import Values
from sage_bench.threats.sender.physics import NOTHING, Edit, Edited
from sage_bench.threats.sender.quantities import SIDES


def read_packets(packets: pd.DataFrame, flows: np.ndarray) -> Values:
    """For each side of these flows, `(flows, packets)`: each packet's place in its flow, and gap.

    Flows are filled up with NaN. `packets` has the columns `flow`, `time` and `reply`.
    """
    packets = packets[packets["flow"].isin(flows)].sort_values("time", kind="stable")
    packets = packets.assign(place=packets.groupby("flow").cumcount())
    found: Values = {}
    for side in SIDES:
        own = packets if side == "flow" else packets[packets["reply"] == (side == "reply")]
        groups = own.groupby("flow")
        own = own.assign(turn=groups.cumcount(), gap=groups["time"].diff())
        for name in ("place", "gap"):
            table = own.pivot(index="flow", columns="turn", values=name)
            table = table.reindex(index=flows, columns=range(len(table.columns) + 1))
            found[side, name] = torch.tensor(table.to_numpy(float))
    return found


class EditedSequences(Edited):
    """A burst goes just before its end's packet number `place`, and a wait before `waits_at`."""

    def gap(self, burst: Edit) -> Tensor:
        return self.edit("gap", burst.side, burst.burst)

    def _after_the_end(self, bursts: list[tuple[Tensor, Tensor]]) -> list[tuple[Tensor, Tensor]]:
        return bursts

    def _delayed(self, side: str, statistic: str) -> Tensor:
        if (side, "gaps") not in self:
            self[side, "gaps"] = self._gaps(side)
        gaps = self[side, "gaps"]
        if statistic in ("total", "squares"):
            return (gaps if statistic == "total" else gaps.square()).nansum(-1)
        sign = 1 if statistic == "max" else -1
        return (sign * (sign * gaps).nan_to_num(-inf).amax(-1)).nan_to_num(0, 0, 0)

    def _gaps(self, side: str) -> Tensor:
        """A gap grows by each delay that falls into it. Its own side's bursts fill theirs."""
        delays = [(self.edit("wait"), self._place("sent", Edit("waits_at")))]
        for burst in self.bursts("flow"):
            if side not in (burst.side, "flow"):
                seconds = self.edits[burst] * self.gap(burst)
                delays.append((seconds, self._place(burst.side, burst._replace(name="place"))))
        places, gaps = self.real[side, "place"], self.real[side, "gap"]
        for seconds, place in delays:
            gaps = gaps + seconds[..., None] * ((places.roll(1, -1) < place) & (place <= places))
        return gaps

    def _place(self, side: str, edit: Edit) -> Tensor:
        """In its flow, of the packet of `side` that the edit names: `(..., n, 1)`."""
        places, turn = self.real[side, "place"], self.edits.get(edit, NOTHING).long()
        return places[torch.arange(len(places)), turn.clamp(max=places.shape[1] - 1)][..., None]
