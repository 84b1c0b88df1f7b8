"""Warnings that stand beside a score."""

from __future__ import annotations

import numpy as np
import torch

from sage_bench.models.gradients.objectives import margin
from sage_bench.tracks.worst_case.arena import Front
from sage_bench.tracks.worst_case.battery import Verdict
from sage_bench.tracks.worst_case.climbing import random_start, summit
from sage_bench.tracks.worst_case.effort import Effort

SKILL = 0.05
"""The least part of the way from guessing to a perfect score that counts as detecting."""

ROWS = 100


def flags(verdict: Verdict, clean: np.ndarray, effort: Effort) -> list[str]:
    """`clean` is the confusion matrix of the clean rows."""
    rows = clean.sum(1)
    recall = clean.diagonal()[rows > 0] / rows[rows > 0]
    chance = 1 / len(recall)
    raised = {
        "constant": chance < 1 and recall.mean() - chance < SKILL * (1 - chance),
        "randomised": verdict.arena.system.varied,
        "zero-gradient": verdict.flat > 0.5,
        "masked-gradient": verdict.flat <= 0.5 and _gradients_mislead(verdict, effort),
    }
    return [name for name, holds in raised.items() if holds]


def _gradients_mislead(verdict: Verdict, effort: Effort) -> bool:
    """Whether the system's own gradients miss over a quarter of the rows that can be broken."""
    arena = verdict.arena
    rows = ((arena.error[-1] == 1) & (arena.stage[-1] > 0)).nonzero()[:, 0]
    if len(rows) < max(10, len(arena.x) // 50):
        return False
    front = Front(arena, len(arena.threats) - 1, rows[:: 1 + len(rows) // ROWS])
    detector, aim = arena.system.detector, margin(front.y)
    starts = [front.x, *(random_start(front, detector, aim, turn) for turn in range(3))]
    points = [summit(front, detector, start, aim, effort.steps) for start in starts]
    found = arena.system.judge(front.box.clamp(torch.stack(points)), front.y)
    return bool(found.error.mean() < 0.75)
