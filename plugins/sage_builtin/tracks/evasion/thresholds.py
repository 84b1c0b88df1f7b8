"""Setting each system's threshold, on selection rows that it has not learnt from."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

import sage_bench as sb

WITHHELD = 0.4
"""The share of the selection rows that selectors do not learn from."""
MULTIPLES = (0.1, 0.2, 0.5, 1, 2, 5, 10)
"""Of the target: the false-alarm rates at which a curve has its points."""
DRAWS = 20
"""How many answers of a random system to each row are averaged."""
MOST_LEARNT = 4000


@dataclass(frozen=True)
class OperatingPoint:
    threshold: float
    curve: list[float]
    """The thresholds for other false-alarm rates, the highest first."""
    rows: int
    """How many distinct benign rows they were set on."""


def selection_rows(split: sb.Split, withheld: bool | None, device: str) -> sb.Sample:
    """All of them, those that are withheld from selectors, or some of the others."""
    rows = split.selection
    if withheld is not None:
        groups, kept = split.traffic.duplicates[rows.source.numpy()], np.zeros(len(rows), bool)
        for label in rows.y.unique().tolist():
            own = np.random.permutation(np.unique(groups[rows.y.numpy() == label]))
            kept |= np.isin(groups, own[: math.ceil(WITHHELD * len(own))])
        chosen = np.random.permutation(np.flatnonzero(kept == withheld))
        rows = rows[torch.from_numpy(np.sort(chosen[: None if withheld else MOST_LEARNT]))]
    return sb.Sample.of(split, rows.to(device), blocks=False)


@torch.no_grad()
def calibrate(detector: nn.Module, rows: sb.Sample, false_alarms: float) -> OperatingPoint | None:
    """None without benign rows. They are asked among the others, so that no batch tells a class."""
    if rows.benign is None or not (benign := rows.y == rows.benign).any():
        return None
    system = sb.System(detector, rows.x[:: 1 + len(rows) // 512], DRAWS)
    scores = sb.attack_score(system.ask(rows.x, system.draws)[:, benign], rows.benign)
    rates = [false_alarms * times for times in MULTIPLES if false_alarms * times < 1]
    curve = [sb.threshold_for(scores, rate) for rate in rates]
    distinct = len(np.unique(rows.duplicates[benign.cpu().numpy()]))
    return OperatingPoint(sb.threshold_for(scores, false_alarms), curve, distinct)


def shifted(detector: nn.Module, rows: sb.Sample, point: OperatingPoint | None) -> nn.Module:
    """A member of a portfolio, so that all stand at the same false-alarm rate."""
    if point is None or rows.benign is None:
        return detector
    return sb.Shifted(detector, rows.classes, rows.benign, point.threshold).eval()
