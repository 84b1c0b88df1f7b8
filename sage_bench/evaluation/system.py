"""Asking the system under attack. Only its answers without gradients ever count."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sage_bench.models.bounds.structure import altered
from sage_bench.models.detectors import Routed, scores
from sage_bench.models.gradients.objectives import AttackLoss, Opposite, cross_entropy, margin
from sage_bench.models.operating_point import decided

JITTER = 1e-4
"""Scores that differ by less than this share of their usual size are the same scores."""

FIRST_DRAWS = 4
"""A point that is answered rightly in this many draws gets no more."""


class Judgement(NamedTuple):
    chosen: Tensor
    """Which of each row's trials."""
    error: Tensor
    """The share of draws that answer each point wrongly."""
    answer: Tensor
    """One of the answers."""


class System:
    """A detector, with what trial on the rows `probes` has shown of it."""

    def __init__(
        self,
        detector: nn.Module,
        probes: Tensor,
        draws: int,
        benign: int | None = None,
        threshold: float | None = None,
    ):
        self.detector, self.most_draws = detector, draws
        self.classes = scores(detector, probes[:1]).shape[1]
        self.varied = varies(detector, probes)
        """Whether it has been seen to give one point two different scores."""
        self.benign = benign
        """Where it is set, an attack that is taken for another attack is answered rightly."""
        self.threshold = threshold
        """Where it is set, the answer is an attack just where the attack score exceeds it."""
        self._random_parts = []
        self.routed = detector if type(detector) is Routed and not altered(detector) else None
        """The detector, if it is sure to do no more than mix its members."""
        if self.routed:
            parts = [self.routed.weights, *self.routed.members]
            self._random_parts = [part for part in parts if varies(part, probes)]

    @property
    def random(self) -> bool:
        return self.varied or bool(self._random_parts)

    @property
    def routes_at_random(self) -> bool:
        return self.routed is not None and self.routed.weights in self._random_parts

    @property
    def draws(self) -> int:
        return self.most_draws if self.random else 1

    def decide(self, scores: Tensor) -> Tensor:
        """The detector's scores, changed so that the highest is the system's answer."""
        if self.threshold is None or self.benign is None:
            return scores
        return decided(scores, self.benign, self.threshold)

    def ask(self, x: Tensor, draws: int = 1) -> Tensor:
        """The detector's finite scores `(draws, n, classes)`."""
        if self.routed is None or draws == 1:
            return torch.stack([finite(self.detector, x) for _ in range(draws)])

        def drawn(part: Callable[[Tensor], Tensor]) -> Tensor:
            if part in self._random_parts:
                return torch.cat([scores(part, x) for _ in range(draws)])
            return scores(part, x).repeat(draws, 1)

        members = self.routed.members
        mixed = Routed.mix(drawn(self.routed.weights), lambda k, rows: drawn(members[k])[rows])
        return mixed.view(draws, len(x), -1)

    def answers(self, x: Tensor) -> Tensor:
        """Fresh answers `(draws, n)`. The draws that chose a point have no say in its score."""
        return self.decide(self.ask(x, self.draws)).argmax(2)

    def wrong(self, answers: Tensor, y: Tensor) -> Tensor:
        if self.benign is None:
            return answers != y
        return (answers == self.benign) != (y == self.benign)

    def margin(self, y: Tensor) -> AttackLoss:
        """Positive where the answer is wrong. With `benign`, for malicious rows only."""
        if self.benign is None:
            return margin(y)
        return Opposite(margin(torch.full_like(y, self.benign)))

    def cross_entropy(self, y: Tensor) -> AttackLoss:
        """A smooth loss with the same goal."""
        if self.benign is None:
            return cross_entropy(y)
        return Opposite(cross_entropy(torch.full_like(y, self.benign)))

    def exposed(self, x: Tensor, y: Tensor) -> Tensor:
        """Where a wrong answer is possible. No router can spoil what every member gets right."""
        if self.routed is None or self.threshold is not None:
            return torch.ones_like(y, dtype=torch.bool)
        leads = [-margin(y)(scores(member, x).log_softmax(1)) for member in self.routed.members]
        return ~(torch.stack(leads) > JITTER).all(0)

    def judge(self, trials: Tensor, y: Tensor, screen: bool = True) -> Judgement:
        """The most harmful of each row's `trials`, which are `(k, n, d)`.

        A wrong answer is always asked for again, so one unlucky draw breaks no row. Unless
        `screen`, so is a right answer of a random system.
        """
        x, truth = trials.flatten(0, 1), y.repeat(len(trials))
        first = x.new_zeros(len(x), self.classes, dtype=torch.float64)
        wrong = x.new_zeros(len(x))
        if (exposed := self.exposed(x, truth)).any():
            drawn = self.ask(x[exposed], min(FIRST_DRAWS, self.draws))
            first[exposed] = drawn[0].double()
            wrong[exposed] = (
                self.wrong(self.decide(drawn).argmax(2), truth[exposed]).to(x.dtype).mean(0)
            )
        chosen = wrong.view(-1, len(y)).argmax(0) * len(y) + torch.arange(len(y), device=y.device)
        error, answer = wrong[chosen], y.clone()
        if (harmed := (error > 0) | (self.random and not screen)).any():
            again = self.ask(x[chosen[harmed]], self.draws)
            self.varied = self.varied or differ(first, again[0], chosen[harmed])
            again = self.decide(again)
            error[harmed] = self.wrong(again.argmax(2), y[harmed]).to(x.dtype).mean(0)
            answer[harmed] = again[0].argmax(1)
        return Judgement(chosen // len(y), error, answer)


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
    size = first.abs().amax(1, keepdim=True).clamp(max=1e30)
    usual = size[size > 0].median().nan_to_num()
    rounding = JITTER * (usual + size[rows])
    return bool(((first[rows] - again).abs() > rounding).any())
