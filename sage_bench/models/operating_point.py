"""A threshold on a detector's attack score, set for a target false-alarm rate."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from sage_bench.models.detectors import LARGEST_SCORE, attack_score

if TYPE_CHECKING:
    from sage_bench.models.graph import Graph

CLEARANCE = 1e-4
"""A threshold lies this share of a score's usual size above the benign score that it spares, so
that rounding in another batch or runtime cannot turn a block of ties into alarms."""


def threshold_for(benign_scores: Tensor, false_alarms: float) -> float:
    """The least threshold that a new benign row exceeds with at most this chance.

    That holds wherever there are 1 / `false_alarms` scores or more.
    """
    ranked = benign_scores.flatten().double().sort(descending=True).values
    spared = ranked[max(math.floor(false_alarms * (len(ranked) + 1) + 1e-9) - 1, 0)].item()
    return spared + CLEARANCE * (abs(spared) + min(ranked.abs().median().item(), 100))


def decided(scores: Tensor, benign: int, threshold: float) -> Tensor:
    """Class scores whose highest is an attack's just where the attack score exceeds `threshold`.

    The benign class has 0, and the likeliest attack the excess.
    """
    scores = scores if scores.dtype == torch.float64 else scores.float()
    excess = (attack_score(scores, benign) - threshold).to(scores.dtype)
    excess = excess.where(excess != 0, -torch.finfo(scores.dtype).tiny)
    scores = scores.clamp(-LARGEST_SCORE, LARGEST_SCORE)
    is_benign = torch.arange(scores.shape[-1], device=scores.device) == benign
    best = scores.masked_fill(is_benign, -torch.inf).amax(-1, keepdim=True)
    return (scores - best + excess[..., None]).masked_fill(is_benign, 0)


class Shifted(nn.Module):
    """A detector whose attack score is lower by `threshold`, so that 0 is its operating point."""

    def __init__(self, detector: nn.Module, classes: int, benign: int, threshold: float):
        super().__init__()
        self.detector, self.benign = detector, benign
        self.shift = np.float32(threshold) * np.eye(classes, dtype=np.float32)[benign]

    def forward(self, x: Tensor) -> Tensor:
        scores = self.detector(x).clamp(-LARGEST_SCORE, LARGEST_SCORE)
        return scores - scores[:, [self.benign]] + torch.from_numpy(self.shift).to(scores.device)

    def to_onnx(self, graph: Graph, x: str) -> str:
        scores = graph.op("Clip", graph.call(self.detector, x), -LARGEST_SCORE, LARGEST_SCORE)
        benign = graph.op("Gather", scores, [self.benign], axis=1)
        return graph.op("Add", graph.op("Sub", scores, benign), self.shift)
