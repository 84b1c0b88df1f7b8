"""The step functions that make a selector: tabulate outcomes, choose rows, and fit a router."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from sage_bench.contracts import Selector, Strategy
from sage_bench.data.rows import Rows
from sage_bench.data.split import Split
from sage_bench.evaluation import outcomes
from sage_bench.evaluation.finding import Finding
from sage_bench.evaluation.outcomes import Outcomes
from sage_bench.evaluation.stages import ThreatSettings
from sage_bench.models import detectors
from sage_bench.settings import Settings


class SelectorTraining(Settings):
    """Selectors learn from these `parts` of the split, attacked on the undefended net."""

    eps: float
    parts: list[str]
    max_rows: int | None
    threat: ThreatSettings
    rank_per_attack: bool


@dataclass(frozen=True)
class SelectorRows:
    """Attacked rows with every member's outcome on them, or the part that a strategy chose."""

    x: Tensor
    outcomes: Outcomes

    @property
    def y(self) -> Tensor:
        return self.outcomes.y

    def __getitem__(self, index: Tensor) -> SelectorRows:
        return SelectorRows(self.x[index], self.outcomes[index])


@dataclass(frozen=True)
class Choice:
    """Which of the attacked rows a selector learns from, and what they cost."""

    rows: np.ndarray
    labels_read: int
    pool: int


def tabulate(
    sets: list[Rows],
    sources: Rows,
    members: dict[str, nn.Module],
    baseline: nn.Module,
    split: Split,
    eps: float,
    settings: ThreatSettings,
    rank_per_attack: bool,
) -> SelectorRows:
    """Ask every member about every attacked row."""
    x = torch.cat([rows.x for rows in sets])
    index = torch.arange(len(x), device=x.device)
    found = Outcomes(
        members=members,
        predictions=torch.stack([detectors.predict(m, x) for m in members.values()], dim=1),
        attack=index // len(sources),
        origin=index % len(sources),
        sources=sources,
        classes=len(split.classes),
        baseline=baseline,
        threat=replace(settings.threat(split, eps, x.device), train=None),
        rank_per_attack=rank_per_attack,
    )
    return SelectorRows(x, found)


def choose(examples: SelectorRows, strategy: Strategy | None, budget: float) -> Choice:
    pool = len(examples.x)
    if strategy is None:
        return Choice(np.arange(pool), pool, pool)
    labels = max(1, round(budget * pool))
    rows, read = outcomes.spend(strategy, examples.x, examples.outcomes, labels)
    return Choice(rows.numpy(), read, pool)


def select(selector: Selector, examples: SelectorRows, choice: Choice) -> nn.Module:
    """Fit a router, and join it with members that the selector cannot have changed."""
    members = copy.deepcopy(examples.outcomes.members)
    chosen = (
        examples if len(choice.rows) == choice.pool else examples[torch.from_numpy(choice.rows)]
    )
    probe = examples.x[:256].clone()
    detector = detectors.Routed(selector.fit(chosen.x, chosen.outcomes), members).eval()
    detectors.scores(detector, probe)
    return detector


def labels_read(choice: Choice) -> Finding:
    counts = {"labels_read": choice.labels_read, "labels_used": len(choice.rows)}
    return Finding(details=counts | {"pool": choice.pool})
