from __future__ import annotations

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.selectors.routers import Router


class Lottery(nn.Module):
    """Draws a member for each row, anew on every call."""

    def __init__(self, members: int, draws: int):
        super().__init__()
        self.members = members
        self.draws = draws

    def forward(self, x: Tensor) -> Tensor:
        drawn = torch.randint(self.members, (len(x), 1), device=x.device)
        return x.new_zeros(len(x), self.members).scatter_(1, drawn, 1.0)

    def to_onnx(self, graph: sb.Graph, x: str) -> str:
        lots = graph.op("RandomUniformLike", graph.op("Gather", x, [0] * self.members, axis=1))
        return graph.op("Hardmax", lots)


class RandomChoice(sb.Selector):
    """Use a member drawn at random for each row.

    The "random" baseline of the SAGE paper.
    """

    draws: PositiveInt = 100
    """How many runs its score is the mean of."""

    def fit(self, x: Tensor, outcomes: sb.Outcomes) -> Router:
        return Lottery(len(outcomes.members), self.draws)
