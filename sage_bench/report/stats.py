"""Statistics over seeds: means, 95% intervals, paired tests, and ranks that show ties."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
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
    """What one row is worth. Seeds that happen to agree exactly are tested with this spread."""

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
    def p(self) -> float | None:
        """The two-sided p-value of a mean of zero. Of `a - b`, it is the paired t-test."""
        if len(self.values) < 2:
            return None
        if abs(self.mean) < ROUNDING:
            return 1.0
        least = self.scale * self.grain / np.sqrt(len(self.values))
        t = abs(self.mean) / (self._error if self._error > ROUNDING else least)
        return float(2 * stdtr(len(self.values) - 1, -t))

    @property
    def _error(self) -> float:
        return self.scale * float(self.values.std(ddof=1) / np.sqrt(len(self.values)))

    def __sub__(self, other: Estimate) -> Estimate:
        """The difference, seed by seed."""
        return replace(self, values=self.values - other.values, signed=True, bold=False)

    def without_interval(self) -> Estimate:
        return replace(self, values=self.values.mean(keepdims=True))

    def beats(self, other: Estimate) -> bool:
        gap = self - other
        return gap.mean > 0 and gap.p is not None and gap.p < LEVEL

    def __str__(self) -> str:
        mean = f"{self.mean:{'+' if self.signed else ''}z.{self.digits}f}"
        return mean if self.margin is None else f"{mean} ±{self.margin:.{self.digits}f}"


def number(value: float | None, digits: int = 1) -> Estimate | None:
    """A plain number to print, with no interval."""
    return None if value is None else Estimate(np.array([value]), scale=1, digits=digits)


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


def ranks(scores: Mapping[str, Estimate | None]) -> dict[str, int]:
    """Best first. Each shares the rank above it unless one that holds that rank beats it.

    One seed allows no test, so then only equal scores tie.
    """
    ranked: dict[str, int] = {}
    tied: list[Estimate] = []
    for name, score in ordered(scores).items():
        if score.margin is None:
            apart = any((above - score).mean > ROUNDING for above in tied)
        else:
            apart = any(above.beats(score) for above in tied)
        if apart:
            tied = []
        ranked[name] = len(ranked) + 1 - len(tied)
        tied.append(score)
    return ranked
