from __future__ import annotations

import warnings
from typing import Self

import numpy as np
import torch
from pydantic import Field, PositiveInt, model_validator
from torch import nn

import sage_bench as sb
from sage_builtin.defenses.common import Epsilons, Levels
from sage_builtin.defenses.robust_trees.monotone import Booster, Corners
from sage_builtin.defenses.robust_trees.union import Scored, thresholds
from sage_builtin.defenses.trees import Grown

FALLBACK = [0.1, 0.2, 0.3]
"""The budgets where there is no sender to train against."""
LESSER = 0.02
"""What a level counts for, beside 1 for each that `threat` names."""
NAMING = 1e-3
"""The scale of the margins that name an attack. They all but leave the attack score alone."""
CLEARANCE = 0.02
"""How far below 0 the highest benign score that is spared lies, whatever the naming adds."""


class RobustTrees(Grown):
    """Boosted trees that are trained on the worst case of each row's box, so that it can be proven.

    Against a sender, each level has a booster, and they share the false alarms. Within an epsilon,
    each class has one.
    """

    threat: Levels | None = None
    """The level that matters most, or a list: by default the widest two. It trains on all."""
    eps: Epsilons | None = None
    """In place of `threat`, a budget or a list of them, within which rows of every class move."""
    false_alarms: float = Field(default=0.01, gt=0, lt=1)
    """Against a sender, the false-alarm rate that the levels share."""
    rounds: PositiveInt = 80
    """The trees of each booster."""
    depth: PositiveInt = 10
    """The greatest depth of a tree."""
    learning_rate: float = Field(default=0.2, gt=0, le=1)
    """How much of each tree's correction is kept."""

    @model_validator(mode="after")
    def _has_one_threat(self) -> Self:
        if self.eps is not None and self.threat is not None:
            raise ValueError("give either `eps` or `threat`.")
        return self

    def levels(self) -> list[str]:
        return [self.threat] if isinstance(self.threat, str) else list(self.threat or [])

    def fit(self, task: sb.Task) -> nn.Module:
        if self.eps is not None:
            return self._within(task, self.eps if isinstance(self.eps, list) else [self.eps])
        if task.benign is not None and (self.threat or task.levels):
            return self._against(task, task.benign)
        lack = "benign class" if task.benign is None else "sender"
        if self.threat:
            raise sb.InputError(f"`threat` needs a dataset with a {lack}.")
        said = f"The dataset has no {lack}, so robust-trees trains within eps = {FALLBACK}."
        warnings.warn(said, stacklevel=1)
        return self._within(task, FALLBACK)

    def _against(self, task: sb.Task, benign: int) -> nn.Module:
        aims = {task.threat(level).level for level in self.levels() or task.levels[-2:]}
        threats = [task.threat(level) for level in task.levels]
        shares = [1 if threat.level in aims else LESSER for threat in threats]

        x, y, weight = self.weighted(task, task.train)
        bad = task.train.x[task.train.y != benign]
        attacks = [Corners.of(*_edges(threat, bad), weight[y != benign]) for threat in threats]
        held = task.validation.x[task.validation.y == benign].cpu().numpy()
        harmless = [Corners.of(r, r, np.ones(len(r))) for r in (x[y == benign], held) if len(r)]
        moving = np.any([(rows.rising != rows.falling).any(0) for rows in attacks], axis=0)
        members = [self._boosted(rows, harmless[0].times(2), moving) for rows in attacks]

        # Training rows understate the false alarms, so the few validation rows count as much.
        judged = (
            Scored(np.array([member.scores(rows) for member in members]), rows.weight)
            for rows in (Corners.joined(attacks, shares), Corners.joined(harmless))
        )
        cuts = thresholds(next(judged), next(judged), self.false_alarms)
        alarms = [
            [sb.Tree.leaf(-cut - CLEARANCE), *member.trees()]
            for member, cut in zip(members, cuts, strict=True)
            if np.isfinite(cut)
        ]
        names = self._naming(task, benign)
        sums = [[*alarm, *name] for name in names.values() for alarm in alarms]
        classes = [k for k in names for _ in alarms]
        return sb.TreeEnsemble([[sb.Tree.leaf(0.0)], *sums], [benign, *classes]).eval()

    def _naming(self, task: sb.Task, benign: int) -> dict[int, list[sb.Tree]]:
        """For each class of attack, plain trees that tell it from the other attacks."""
        import xgboost

        kinds = [k for k in range(len(task.classes)) if k != benign]
        if len(kinds) == 1:
            return {kinds[0]: []}
        x, y, weight = self.weighted(task, task.train[task.train.y != benign])
        settings = {"objective": "multi:softprob", "num_class": len(kinds)}
        settings |= {"nthread": torch.get_num_threads()}
        rows = xgboost.DMatrix(x, np.searchsorted(kinds, y), weight=weight)
        sums = sb.TreeEnsemble.from_xgboost(xgboost.train(settings, rows, 20)).sums
        return {
            k: [tree._replace(value=NAMING * tree.value) for tree in trees]
            for k, trees in zip(kinds, sums, strict=True)
        }

    def _within(self, task: sb.Task, budgets: list[float]) -> nn.Module:
        """Each class against the rest: its own rows at their least, the others at their most."""
        _, y, weight = self.weighted(task, task.train)
        drawn = torch.tensor(budgets)[torch.randint(len(budgets), (len(y), 1))]
        lo, hi = _edges(task.threat(0.0).at(drawn.to(task.device)), task.train.x)
        moving = (lo != hi).any(0)

        def margin(k: int) -> list[sb.Tree]:
            own = y == k
            share = weight[own].sum() / weight.sum()
            above = Corners.of(lo[own], hi[own], weight[own]).times(2 * share)
            below = Corners.of(hi[~own], lo[~own], weight[~own]).times(2 - 2 * share)
            return self._boosted(above, below, moving).trees()

        count = len(task.classes)
        sums = [[sb.Tree.leaf(0.0)], margin(1)] if count == 2 else [*map(margin, range(count))]
        return sb.TreeEnsemble(sums).eval()

    def _boosted(self, above: Corners, below: Corners, moving: np.ndarray) -> Booster:
        settings = {"rounds": self.rounds, "max_depth": self.depth, "eta": self.learning_rate}
        return Booster(above, below, moving, **settings)


def _edges(threat: sb.Threat, x: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    lo, hi = threat.region(x).outer_box()
    return lo.cpu().numpy(), hi.cpu().numpy()
