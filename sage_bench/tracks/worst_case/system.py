"""Asking the system under attack. Only its answers without gradients ever count."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn

from sage_bench.bounds.structure import altered
from sage_bench.detectors import Routed, scores

JITTER = 1e-4
"""Scores that differ by less than this share of their usual spread are the same scores."""

FIRST_DRAWS = 4
"""A point that is answered rightly in this many draws gets no more."""


class System:
    """A detector, with what trial on the rows `probes` has shown of it."""

    def __init__(self, detector: nn.Module, probes: Tensor, draws: int):
        self.detector, self.most_draws = detector, draws
        self.classes = scores(detector, probes[:1]).shape[1]
        self.random = varies(detector, probes)
        self.routed = detector if type(detector) is Routed and not altered(detector) else None
        if self.routed:
            parts = [self.routed.weights, *self.routed.members]
            self._random_parts = [part for part in parts if varies(part, probes)]

    @property
    def draws(self) -> int:
        return self.most_draws if self.random else 1

    def ask(self, x: Tensor, draws: int = 1) -> Tensor:
        """Finite scores `(draws, n, classes)`."""
        if self.routed is None or draws == 1:
            return torch.stack([finite(self.detector, x) for _ in range(draws)])

        def drawn(part: Callable[[Tensor], Tensor]) -> Tensor:
            if part in self._random_parts:
                return torch.cat([scores(part, x) for _ in range(draws)])
            return scores(part, x).repeat(draws, 1)

        members = self.routed.members
        mixed = Routed.mix(drawn(self.routed.weights), lambda k, rows: drawn(members[k])[rows])
        return mixed.view(draws, len(x), -1)

    def exposed(self, x: Tensor, y: Tensor) -> Tensor:
        """Where a wrong answer is possible. No router can spoil what every member gets right."""
        if self.routed is None:
            return torch.ones_like(y, dtype=torch.bool)
        return torch.stack([scores(m, x).argmax(1) != y for m in self.routed.members]).any(0)

    def judge(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """For each point, the share of draws that answer it wrongly, and one of the answers.

        A wrong answer is always asked for again, so one unlucky draw breaks no row.
        """
        error, answer = x.new_zeros(len(x)), y.clone()
        rows = self.exposed(x, y).nonzero()[:, 0]
        if not len(rows):
            return error, answer
        first = self.ask(x[rows], min(FIRST_DRAWS, self.draws))
        wrong = (first.argmax(2) != y[rows]).any(0)
        if wrong.any():
            rows = rows[wrong]
            again = self.ask(x[rows], self.draws)
            self.random = self.random or differ(first[0], again[0], wrong)
            error[rows] = (again.argmax(2) != y[rows]).to(x.dtype).mean(0)
            answer[rows] = again[0].argmax(1)
        return error, answer


def finite(detector: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The detector's scores as floats whose differences can be taken."""
    given = scores(detector, x)
    given = given if given.dtype == torch.float64 else given.float()
    return given.nan_to_num()


def varies(detector: Callable[[Tensor], Tensor], x: Tensor) -> bool:
    """Whether the same question gets different scores."""
    first = finite(detector, x)
    return any(differ(first, finite(detector, x)) for _ in range(3))


def differ(first: Tensor, again: Tensor, rows: Tensor | slice = slice(None)) -> bool:
    """Whether `again` departs from these `rows` of `first` by more than rounding explains."""
    first, again = first.double(), again.double()
    spread = (first.amax(1) - first.amin(1)).clamp(max=1e30)
    rounding = JITTER * (spread.median() + first[rows].abs().amax(1, keepdim=True).clamp(max=1e30))
    return bool(((first[rows] - again).abs() > rounding).any())
