"""The one loop that attacks a system itself, whatever the threat and whoever wrote the attacks."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import ClassVar

import torch
from torch import Tensor, nn

from sage_bench.contracts import Attack
from sage_bench.errors import MethodError
from sage_bench.evaluation.attack import propose
from sage_bench.evaluation.audit import Audit
from sage_bench.evaluation.search import Problem, Search
from sage_bench.evaluation.system import System
from sage_bench.models.detectors import scores
from sage_bench.models.operating_point import decided
from sage_bench.threats.threat import Threat

Stages = Callable[[Search], Iterable[tuple[str, Attack]]]
"""Gives each stage's name and attack in turn, and may look at the search between them."""
DRAWS = 32


class SearchAttack(Attack):
    """An attack that works on a whole search: all its levels, and what has broken other rows."""

    stage: ClassVar[str]
    """What records call it, where a track has it built in."""

    @abstractmethod
    def attack(self, search: Search) -> None:
        """Offer points for the search's active rows."""

    @torch.no_grad()
    def perturb(self, detector: nn.Module, x: Tensor, y: Tensor, threat: Threat) -> Tensor:
        """On its own, it gives each row's harmful point, or else its last attempt."""
        exact = [] if threat.level is None else [threat.feasible(x)]
        problem = Problem(x, y, [threat], detector, exact=exact)
        system = System(detector, x[:256], DRAWS, threat.target)
        search = Search(system, problem, int(torch.randint(2**31, ())))
        search.attempts = x.clone()
        self.attack(search)
        return torch.where(search.error[0, :, None] > 0, search.points[0], search.attempts)


@torch.no_grad()
def run_search(
    detector: nn.Module,
    problem: Problem,
    stages: Stages,
    draws: int = DRAWS,
    others: Tensor | None = None,
) -> Search:
    """Replay the problem's rows on a detector, then run each stage on the rows still active.

    A detector that has no worst case raises `MethodError`. It is audited on the problem's rows,
    and on any `others` that it will be scored on.
    """
    seed, x = int(torch.randint(2**31, ())), problem.x
    attacked = [sets[0] for sets in problem.replays] or [problem.region(-1).sample()]
    others = x[:0] if others is None else others
    audit = Audit(_as_judged(detector, problem), torch.cat([*attacked[::-1], others]))
    probes = torch.cat([audit.probes, x[:256]])
    system = System(detector, probes, draws, problem.benign, problem.threshold)
    audit.check_batches(torch.cat([attacked[-1], others]), torch.cat([x, others]))
    while True:
        random, search = system.random, Search(system, problem, seed)
        _replay(search)
        for name, method in stages(search):
            _run(search, name, method)
        if system.random == random:  # or else it proved random on the way, and is judged afresh
            break
    audit.check_batches(search.points[-1], x)
    audit.check_history(x)
    if search.proven is not None and (search.proven & (search.error > 0)).any():
        raise MethodError("The detector's answers are not those of the layers that it shows.")
    return search


def _as_judged(detector: nn.Module, problem: Problem) -> nn.Module:
    """A detector could keep its own answer constant, and cheat below it."""
    if problem.threshold is None or problem.benign is None:
        return detector
    return _Decided(detector, problem.benign, problem.threshold)


class _Decided(nn.Module):
    def __init__(self, detector: nn.Module, benign: int, threshold: float):
        super().__init__()
        self.detector, self.benign, self.threshold = detector, benign, threshold

    def forward(self, x: Tensor) -> Tensor:
        return decided(scores(self.detector, x), self.benign, self.threshold)


def _replay(search: Search) -> None:
    if replays := search.problem.replays:
        search.begin("replay")
        for rows in search.upwards():
            rows.offer(*(points[rows.index] for points in replays[rows.level]))


def _run(search: Search, name: str, method: Attack) -> None:
    search.begin(name)
    if isinstance(method, SearchAttack):
        method.attack(search)
        return
    for rows in search.upwards():
        lent = copy.deepcopy(search.differentiable)
        rows.offer(propose(method, lent, rows.x, rows.y, rows.threat))
