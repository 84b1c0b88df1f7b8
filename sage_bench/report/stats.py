"""Statistics over seeds: means, 95% intervals, paired tests, and ranks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

LEVEL = 0.05
ROUNDING = 1e-12
"""Differences below this come from the order of a sum."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """One value for each seed, and how to print it. By default a fraction, as a percentage."""

    values: np.ndarray
    scale: float = 100
    digits: int = 1
    signed: bool = False
    bold: bool = False
    grain: float = ROUNDING
    """What one row is worth."""
    least_spread: float = ROUNDING
    """A difference has at least the spread of one row, since seeds can agree by chance."""
    bounds: tuple[float, float] | None = None
    """Of a rate: the 95% interval that its rows give it, as fractions."""

    @cached_property
    def mean(self) -> float:
        """In the units printed."""
        return self.scale * float(self.values.mean())

    @cached_property
    def margin(self) -> float | None:
        """Half the width of Student's 95% interval. One seed gives none."""
        if len(self.values) < 2:
            return None
        return float(stdtrit(len(self.values) - 1, 1 - LEVEL / 2)) * self._error

    @property
    def interval(self) -> tuple[float, float] | None:
        """A rate's, as percentages: all that its rows or its seeds leave open."""
        if self.bounds is None:
            return None
        low, high = (100 * bound for bound in self.bounds)
        margin = self.margin or 0
        return max(0, min(low, self.mean - margin)), min(100, max(high, self.mean + margin))

    @property
    def p(self) -> float | None:
        """The two-sided p-value of a mean of zero. Of `a - b`, it is the paired t-test."""
        if len(self.values) < 2:
            return None
        if abs(self.mean) < ROUNDING:
            return 1.0
        return float(2 * stdtr(len(self.values) - 1, -abs(self.mean) / self._error))

    @property
    def _error(self) -> float:
        spread = max(self.values.std(ddof=1), self.least_spread)
        return self.scale * float(spread / np.sqrt(len(self.values)))

    def __sub__(self, other: Estimate) -> Estimate:
        """The difference, seed by seed."""
        gap = self.values - other.values
        return replace(
            self, values=gap, signed=True, bold=False, least_spread=self.grain, bounds=None
        )

    def without_interval(self) -> Estimate:
        return replace(self, values=self.values.mean(keepdims=True), bounds=None)

    def beats(self, other: Estimate) -> bool:
        gap = self - other
        return gap.mean > 0 and gap.p is not None and gap.p < LEVEL

    def __str__(self) -> str:
        mean = f"{self.mean:{'+' if self.signed else ''}z.{self.digits}f}"
        if interval := self.interval:
            return f"{mean} ({interval[0]:.1f}\N{EN DASH}{interval[1]:.1f})"
        return mean if self.margin is None else f"{mean} ±{self.margin:.{self.digits}f}"


def number(value: float | None, digits: int = 1) -> Estimate | None:
    """A plain number to print, with no interval."""
    return None if value is None else Estimate(np.array([value]), scale=1, digits=digits)


def rate_of(values: ArrayLike, intervals: Sequence[Any]) -> Estimate:
    """A rate from its value with each seed, and the intervals of its records, if all have one."""
    bounds = None if None in intervals else tuple(np.mean(intervals, axis=0))
    return Estimate(np.asarray(values), bounds=bounds)


def p_value(gap: Estimate) -> str:
    if gap.p is None:
        return ""
    return "p < 0.001" if gap.p < 0.001 else f"p = {gap.p:.3f}"


def ordered(scores: Mapping[str, Estimate | None]) -> dict[str, Estimate]:
    """Those that have a score, best first."""
    scored = ((name, score) for name, score in scores.items() if score is not None)
    return dict(sorted(scored, key=lambda item: -round(item[1].mean, 9)))


def winner(scores: Mapping[str, Estimate | None]) -> str | None:
    """The one that beats each of the others in a paired test, if there is one."""
    best = list(ordered(scores).items())
    if len(best) > 1 and all(best[0][1].beats(other) for _, other in best[1:]):
        return best[0][0]
    return None


class Rank(NamedTuple):
    place: int
    """By mean. Scores that print alike share one."""
    best: int
    """One more than the number of systems above that beat it."""
    worst: int
    """The last place, less the number of systems below that it beats."""


def ranks(scores: Mapping[str, Estimate | None]) -> dict[str, Rank]:
    """Best first. "Too close to call" is not transitive, so it gives a range and never a place."""
    scored = ordered(scores)
    shown = {name: round(score.mean, score.digits) for name, score in scored.items()}

    def rank(name: str, own: Estimate) -> Rank:
        above = [other for rival, other in scored.items() if shown[rival] > shown[name]]
        below = [other for rival, other in scored.items() if shown[rival] < shown[name]]
        best = 1 + sum(other.beats(own) for other in above)
        return Rank(1 + len(above), best, len(scored) - sum(map(own.beats, below)))

    return {name: rank(name, score) for name, score in scored.items()}
