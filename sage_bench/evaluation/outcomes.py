"""The outcome matrix, from which selectors learn, and the counted way to its labels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from sage_bench.errors import MethodError
from sage_bench.evaluation import metrics
from sage_bench.models.detectors import BATCH

if TYPE_CHECKING:
    from sage_bench.contracts import Strategy
    from sage_bench.data.rows import Rows
    from sage_bench.threats.threat import Threat


@dataclass(frozen=True)
class Outcomes:
    """How each member of the portfolio answered some attacked rows."""

    members: dict[str, nn.Module]
    predictions: Tensor
    """Each member's answer, `(n, members)`."""
    attack: Tensor
    """The number of the attack that made each row, `(n,)`."""
    origin: Tensor
    """The index in `sources` of the clean row that each row was made from, `(n,)`."""
    sources: Rows
    classes: int
    baseline: nn.Module
    """The undefended net, on which the rows were made."""
    threat: Threat
    rank_per_attack: bool = False

    def __len__(self) -> int:
        return len(self.origin)

    def __getitem__(self, index: Tensor) -> Outcomes:
        """These rows alone. Scores and labels are worked out anew, from no other row."""
        part = self._part(index)
        used, origin = part.origin.unique(return_inverse=True)
        return replace(part, origin=origin, sources=self.sources[used])

    def _part(self, index: Tensor) -> Outcomes:
        """These rows, with all of the sources still there."""
        rows: Any = {key: getattr(self, key)[index] for key in ("predictions", "attack", "origin")}
        return replace(self, **rows)

    @cached_property
    def y(self) -> Tensor:
        """The true classes, `(n,)`."""
        return self.sources.y[self.origin]

    @cached_property
    def correct(self) -> Tensor:
        """The outcome matrix: whether each member is right, `(n, members)`."""
        return self.predictions == self.y.to(self.predictions)[:, None]

    @cached_property
    def scores(self) -> Tensor:
        """Each member's macro-F1 under each attack that made a row, `(attacks, members)`."""
        y, answers, attack = (t.cpu().numpy() for t in (self.y, self.predictions, self.attack))
        table = []
        for number in np.bincount(attack).nonzero()[0]:
            on = np.flatnonzero(attack == number)
            confusion = partial(metrics.confusion, y[on], classes=self.classes)
            table.append([metrics.macro_f1(confusion(given)) for given in answers.take(on, 0).T])
        return torch.tensor(table, device=self.y.device)

    @cached_property
    def best(self) -> Tensor:
        """Each row's best member, `(n,)`: the top scorer of those that are right, or of all."""
        merit = self.scores if self.rank_per_attack else self.scores.mean(0, keepdim=True)
        line = (self.attack.bincount().sign().cumsum(0) - 1).clamp(max=len(merit) - 1)
        batches = zip(self.correct.split(BATCH), self.attack.split(BATCH), strict=True)
        return torch.cat([merit[line[on]].add_(right, alpha=2).argmax(1) for right, on in batches])


@dataclass(frozen=True)
class Pool:
    """Attacked rows whose best member is not yet known."""

    x: np.ndarray
    """Encoded float32 rows, `(n, d)`."""
    members: int
    """Labels run from 0 to `members - 1`."""
    attack: np.ndarray
    """The number of the attack that made each row, which costs no label to know."""

    def __len__(self) -> int:
        return len(self.x)


class Labeller:
    """A strategy's `ask`: gives best-member labels, and counts the rows that it has revealed.

    Ties between members go by their scores on the rows revealed so far, so a label can change as
    more are read. Asking for a row again is free.
    """

    def __init__(self, outcomes: Outcomes, limit: int):
        self._outcomes = replace(outcomes, predictions=outcomes.predictions.short())  # less to copy
        self._limit = limit
        self.revealed = np.zeros(len(outcomes), dtype=bool)

    def __call__(self, indices: np.ndarray) -> np.ndarray:
        wanted = _indices(indices, len(self.revealed))
        if not len(wanted):
            return wanted
        revealed = self.revealed.copy()
        revealed[wanted] = True
        if revealed.sum() > self._limit:
            raise MethodError(
                f"The strategy asked for {revealed.sum()} labels; its budget is {self._limit}."
            )
        self.revealed = revealed
        known = self._outcomes._part(torch.from_numpy(np.flatnonzero(revealed)))
        return known.best.cpu().numpy()[revealed.cumsum()[wanted] - 1]


def spend(strategy: Strategy, x: Tensor, outcomes: Outcomes, budget: int) -> tuple[Tensor, int]:
    """Let a strategy choose within its budget. Gives its rows and the number of labels it read.

    It gets `x` itself, which may be gigabytes. In a run, that is the step's own.
    """
    ask = Labeller(outcomes, len(x) if strategy.reads_all_labels else budget)
    pool = Pool(x.cpu().numpy(), len(outcomes.members), outcomes.attack.cpu().numpy().copy())
    chosen = np.bincount(_indices(strategy.choose(pool, ask, budget), len(x))).nonzero()[0]
    if not 0 < len(chosen) <= budget:
        raise MethodError(f"The strategy chose {len(chosen)} rows; choose 1 to {budget}.")
    if not ask.revealed[chosen].all():
        raise MethodError("The strategy chose rows whose labels it never asked for.")
    return torch.from_numpy(chosen), int(ask.revealed.sum())


def _indices(given: np.ndarray, rows: int) -> np.ndarray:
    indices = np.asarray(given)
    whole = indices.ndim == 1 and (indices.dtype.kind in "iu" or not len(indices))
    if not whole or ((indices < 0) | (indices >= rows)).any():
        raise MethodError(f"A strategy's indices must be a list of integers from 0 to {rows - 1}.")
    return indices.astype(np.int64)
