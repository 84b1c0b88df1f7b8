"""Warnings that stand beside a score."""

from __future__ import annotations

import numpy as np
import torch

import sage_bench as sb
from sage_builtin.attacks.search.gradients import random_start, run_apgd
from sage_builtin.tracks.worst_case.battery import Battery

SKILL = 0.05
"""The least part of the way from guessing to a perfect score that counts as detecting."""

ROWS = 100


def flags(search: sb.Search, clean: np.ndarray, battery: Battery) -> list[str]:
    """`clean` is the confusion matrix of the clean rows."""
    rows = clean.sum(1)
    recall = clean.diagonal()[rows > 0] / rows[rows > 0]
    chance = 1 / len(recall)
    raised = {
        "constant": chance < 1 and recall.mean() - chance < SKILL * (1 - chance),
        "randomised": search.system.varied,
        "zero-gradient": search.flat > 0.5,
        "masked-gradient": search.flat <= 0.5 and _gradients_mislead(search, battery),
    }
    return [name for name, holds in raised.items() if holds]


def _gradients_mislead(search: sb.Search, battery: Battery) -> bool:
    """Whether the system's own gradients miss over a quarter of the rows that can be broken."""
    broken = ((search.error[-1] == 1) & (search.stage[-1] > 0)).nonzero()[:, 0]
    if len(broken) < max(10, len(search.x) // 50):
        return False
    rows = sb.ActiveRows(search, len(search.threats) - 1, broken[:: 1 + len(broken) // ROWS])
    detector, loss = search.system.detector, sb.margin(rows.y)
    starts = [rows.x, *(random_start(rows, detector, loss, turn) for turn in range(3))]
    points = [run_apgd(rows, detector, start, loss, battery.steps) for start in starts]
    found = search.system.judge(rows.region.clamp(torch.stack(points)), rows.y)
    return bool(found.error.mean() < 0.75)
