"""How near a detector is to letting rows pass, whatever kind of detector it is."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from sage_bench.models import detectors
from sage_bench.models.detectors import Routed
from sage_bench.threats.constraints.feasible import FeasibleSet

Map = Callable[[Tensor], Tensor]

SEARCH_DRAWS = 4
SCORE_DRAWS = 20
"""How many answers of a random detector are averaged: while searching, and for its score."""


class Judge:
    """Gives each row a merit: above 0 it passes more often than not, and from 1 it surely does.

    Noise has to be cleared by three deviations, and a random choice among members by every
    member. So a search gains nothing from one lucky answer.
    """

    def __init__(self, detector: nn.Module, benign: int, probe: Tensor):
        self.detector, self.benign, self.queries = detector, benign, 0
        self.members: list[Judge] = []
        self.shares: Tensor | None = None
        leads = [self._lead(probe) for _ in range(2)]
        self.noise = (leads[0] - leads[1]).square().mean().div(2).sqrt().item()
        self.random = self.noise > 1e-5
        if isinstance(detector, Routed):
            self.members = [Judge(member, benign, probe) for member in detector.members]
            weights = torch.stack([detectors.scores(detector.weights, probe) for _ in range(2)])
            if not torch.allclose(weights[0], weights[1], atol=1e-5):
                self.shares = weights.mean((0, 1))
            self.random |= any(member.random for member in self.members)

    def merit(self, x: Tensor) -> Tensor:
        """Differentiable, where the detector is."""
        self.queries += len(x)
        if self.shares is not None:
            merits = torch.stack([member.merit(x) for member in self.members], 1)
            chances = merits.clamp(0, 1) + nn.functional.softsign(merits.clamp(max=0)) / 5
            return 1.001 * chances @ self.shares
        if self.random and isinstance(self.detector, Routed):
            weights, merit = self.detector.weights(x).detach(), x.new_zeros(len(x))
            for k in weights.any(0).nonzero()[:, 0].tolist():
                rows = weights[:, k].nonzero()[:, 0]
                own = self.members[k].merit(x[rows]).clamp(max=2)
                merit = merit.index_add(0, rows, own * weights[rows, k])
            return merit
        lead = torch.stack([self._lead(x) for _ in range(SEARCH_DRAWS if self.random else 1)])
        lead = lead.mean(0)
        return torch.where(lead > 0, lead / max(3 * self.noise, 1e-4), lead)

    @torch.no_grad()
    def rate(self, room: FeasibleSet, points: Tensor, known: Tensor | None = None) -> Tensor:
        """The merits `(tries, n)` of points. An invalid or `known` one is not asked about."""
        rows = room.values(points)
        asked = room.meets(rows)
        if known is not None:
            asked &= (points - known[:, None]).abs_().sum(0) > 0
        merits = torch.full(asked.shape, -torch.inf)
        if len(index := asked.flatten().nonzero()[:, 0]):
            x = room.encode(rows).flatten(0, -2)
            merits.view(-1)[index] = self.merit(x.index_select(0, index.to(x.device))).cpu()
        return merits

    @torch.no_grad()
    def answers(self, x: Tensor) -> Tensor:
        """The detector's own fresh answers, `(draws, n)`."""
        ask: Map = partial(detectors.scores, self.detector)
        if isinstance(routed := self.detector, Routed) and self.shares is None and len(x):
            weights = detectors.scores(routed.weights, x)  # they are fixed, and the slow part

            def ask(x: Tensor) -> Tensor:
                return routed.mix(weights, lambda k, i: detectors.scores(routed.members[k], x[i]))

        return torch.stack([ask(x).argmax(1) for _ in range(SCORE_DRAWS if self.random else 1)])

    def _lead(self, x: Tensor) -> Tensor:
        """The benign class's score less the best other's."""
        given = self.detector(x.clone()) if x.requires_grad else detectors.scores(self.detector, x)
        scores = list(given.float().nan_to_num(posinf=1e15, neginf=-1e15).unbind(1))
        return (scores.pop(self.benign) - torch.stack(scores).amax(0)).clamp(-1e15, 1e15)
