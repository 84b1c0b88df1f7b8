"""How near a system is to letting rows pass, which guides the search and scores nothing."""

from __future__ import annotations

import torch
from torch import Tensor, nn

import sage_bench as sb

DRAWS = 4
CONFIRMATIONS = 6


class Merit:
    """Above 0 a row passes more often than not, and from 1 it surely does.

    Noise has to be cleared by three deviations, and a random choice among members by every
    member. So the search gains nothing from one lucky answer.
    """

    def __init__(self, system: sb.System, probes: Tensor):
        self.system, self.queries = system, 0
        leads = [self._lead(probes) for _ in range(2)]
        self.noise = (leads[0] - leads[1]).square().mean().div(2).sqrt().item() * system.random
        self.members: list[Merit] = []
        self.shares: Tensor | None = None
        if system.random and (routed := system.routed):
            members = (
                sb.System(member, probes, DRAWS, system.benign, system.threshold)
                for member in routed.members
            )
            self.members = [Merit(member, probes) for member in members]
            if system.routes_at_random:
                self.shares = sb.scores(routed.weights, probes.repeat(2, 1)).mean(0)

    @property
    def noisy(self) -> bool:
        """Whether one point's merit differs from time to time."""
        if self.shares is not None:
            return any(member.noisy for member in self.members)
        return self.system.random

    def confirmed(self, region: sb.RawRegion, point: Tensor, merit: Tensor) -> Tensor:
        """The merits of points that were chosen for theirs, and so were probably lucky."""
        if not self.noisy:
            return merit
        again = self.at(region, point[:, None].expand(-1, CONFIRMATIONS, -1)).mean(0)
        return again.where(merit.isfinite(), merit)

    def of(self, x: Tensor) -> Tensor:
        """Differentiable, where the detector is."""
        self.queries += len(x)
        if self.shares is not None:
            merits = torch.stack([member.of(x) for member in self.members], 1)
            chances = merits.clamp(0, 1) + nn.functional.softsign(merits.clamp(max=0)) / 5
            return 1.001 * chances @ self.shares
        if self.members and (routed := self.system.routed):
            weights, merit = routed.weights(x).detach(), x.new_zeros(len(x))
            for k in weights.any(0).nonzero()[:, 0].tolist():
                rows = weights[:, k].nonzero()[:, 0]
                own = self.members[k].of(x[rows]).clamp(max=2)
                merit = merit.index_add(0, rows, own * weights[rows, k])
            return merit
        lead = torch.stack([self._lead(x) for _ in range(DRAWS if self.system.random else 1)]).mean(
            0
        )
        return torch.where(lead > 0, lead / max(3 * self.noise, 1e-4), lead)

    @torch.no_grad()
    def at(self, region: sb.RawRegion, points: Tensor, known: Tensor | None = None) -> Tensor:
        """The merits `(tries, n)` of points. An invalid or `known` one is not asked about."""
        rows = region.values(points)
        asked = region.meets(rows)
        if known is not None:
            asked &= (points - known[:, None]).abs_().sum(0) > 0
        merits = torch.full(asked.shape, -torch.inf)
        if len(index := asked.flatten().nonzero()[:, 0]):
            x = region.encode(rows).flatten(0, -2)
            merits.view(-1)[index] = self.of(x.index_select(0, index.to(x.device))).cpu()
        return merits

    def _lead(self, x: Tensor) -> Tensor:
        """The benign class's score less the best other's."""
        detector = self.system.detector
        given = detector(x.clone()) if x.requires_grad else sb.scores(detector, x)
        given = given.float().nan_to_num()
        scores = list(self.system.decide(given).unbind(1))
        benign = scores.pop(self.system.benign or 0)
        return (benign - torch.stack(scores).amax(0)).clamp(-1e15, 1e15)
