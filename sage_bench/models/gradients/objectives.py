"""Losses that an attacker raises, with their gradients in closed form."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

Objective = Callable[[Tensor], Tensor]
"""From class scores `(n, classes)` to the loss `(n,)` that an attacker wants to raise."""


class AttackLoss(ABC):
    """An objective that knows its own gradient and can be cut down to some of its rows.

    Its methods take transposed logits `z`, `(classes, n)`: reductions over a handful of
    classes are several times faster that way round.
    """

    def __call__(self, scores: Tensor) -> Tensor:
        return self.value(scores.T)

    @abstractmethod
    def rows(self, index: Tensor | slice) -> AttackLoss: ...

    @abstractmethod
    def log_odds(self, z: Tensor) -> Tensor:
        """What rises with the loss and does not saturate. Of a margin, the margin itself."""

    def from_log_odds(self, log_odds: Tensor) -> Tensor:
        return log_odds

    def value(self, z: Tensor) -> Tensor:
        return self.from_log_odds(self.log_odds(z))

    @abstractmethod
    def gradient(self, z: Tensor) -> Tensor: ...

    def direction(self, z: Tensor) -> Tensor:
        """A positive multiple of each row's gradient, which is all that a signed step needs."""
        return self.gradient(z)

    def rank_score(self, z: Tensor) -> Tensor:
        """What ranks one row's attempts against each other."""
        return self.log_odds(z)


class Margin(AttackLoss):
    def __init__(self, y: Tensor, target: Tensor | None = None):
        self.y, self.target = y, target
        self._marks: tuple[Tensor, Tensor | None] | None = None

    def rows(self, index: Tensor | slice) -> Margin:
        return type(self)(self.y[index], None if self.target is None else self.target[index])

    def marks(self, z: Tensor) -> tuple[Tensor, Tensor | None]:
        """The true classes one-hot, and the margin's gradient where `z` has no say in it."""
        if self._marks is None or self._marks[0].shape != z.shape:
            true = _one_hot(self.y, z)
            if self.target is not None:
                self._marks = true, _one_hot(self.target, z).sub_(true)
            else:
                self._marks = true, true.flip(0).sub_(true) if len(z) == 2 else None
        return self._marks

    def true(self, z: Tensor) -> Tensor:
        return z.gather(0, self.y[None])[0]

    def wrong(self, z: Tensor) -> Tensor:
        return z.contiguous().scatter(0, self.y[None], -torch.inf)

    def log_odds(self, z: Tensor) -> Tensor:
        if self.target is not None:
            return z.gather(0, self.target[None])[0] - self.true(z)
        if z.shape[0] == 2:
            return (z * self.direction(z)).sum(0)
        return self.wrong(z).amax(0) - self.true(z)

    def gradient(self, z: Tensor) -> Tensor:
        true, fixed = self.marks(z)
        if fixed is not None:
            return fixed
        wrong = self.wrong(z)
        rivals = wrong.eq_(wrong.amax(0))
        return rivals.div_(rivals.sum(0)).sub_(true)


class CrossEntropy(Margin):
    """Softplus of the log-odds against the true class. Their gradient cannot underflow."""

    def log_odds(self, z: Tensor) -> Tensor:
        if z.shape[0] == 2:
            return super().log_odds(z)
        return self.wrong(z).logsumexp(0) - self.true(z)

    def from_log_odds(self, log_odds: Tensor) -> Tensor:
        return nn.functional.softplus(log_odds)

    def direction(self, z: Tensor) -> Tensor:
        true, fixed = self.marks(z)
        return self.wrong(z).softmax(0).sub_(true) if fixed is None else fixed

    def gradient(self, z: Tensor) -> Tensor:
        if z.shape[0] == 2:
            return self.direction(z) * self.log_odds(z).sigmoid_()
        wrong = z.softmax(0).scatter_(0, self.y[None], 0.0)
        return wrong.addcmul_(self.marks(z)[0], wrong.sum(0), value=-1)

    def rank_score(self, z: Tensor) -> Tensor:
        """Misclassified rows come first: their log-odds are above 0, others' below log(classes)."""
        if z.shape[0] == 2:
            return self.log_odds(z)
        wrong = self.wrong(z).sub_(self.true(z))
        top = wrong.amax(0)
        odds = wrong.sub_(top).exp_().sum(0).log_().add_(top)
        return odds.add_(top.gt_(0), alpha=math.log(len(z)))


class Opposite(AttackLoss):
    """Lowers another loss. Of `Margin(y)`, it makes the classes `y` win."""

    def __init__(self, loss: AttackLoss):
        self.loss = loss

    def rows(self, index: Tensor | slice) -> Opposite:
        return Opposite(self.loss.rows(index))

    def log_odds(self, z: Tensor) -> Tensor:
        return -self.loss.log_odds(z)

    def gradient(self, z: Tensor) -> Tensor:
        return -self.loss.gradient(z)

    def direction(self, z: Tensor) -> Tensor:
        return -self.loss.direction(z)


class Divergence(AttackLoss):
    def __init__(self, log_p: Tensor):
        self.log_p, self.p = log_p, log_p.exp()

    def rows(self, index: Tensor | slice) -> Divergence:
        return Divergence(self.log_p[:, index])

    def log_odds(self, z: Tensor) -> Tensor:
        return (self.p * (self.log_p - z.log_softmax(0))).sum(0)

    def gradient(self, z: Tensor) -> Tensor:
        return z.softmax(0).sub_(self.p)


class Custom(AttackLoss):
    """Any other objective. It is always shown all of its `count` rows, with zeros for those cut."""

    def __init__(self, objective: Objective, count: int, kept: Tensor | None = None):
        self.objective, self.count, self.kept = objective, count, kept

    def rows(self, index: Tensor | slice) -> Custom:
        if isinstance(index, slice):
            index = torch.arange(self.count)[index]
        return Custom(self.objective, self.count, index if self.kept is None else self.kept[index])

    def log_odds(self, z: Tensor) -> Tensor:
        if self.kept is None:
            return self.objective(z.T.contiguous())
        scores = z.new_zeros(self.count, len(z)).index_put((self.kept,), z.T)
        return self.objective(scores)[self.kept]

    def gradient(self, z: Tensor) -> Tensor:
        return trace(self.value, z)[1](torch.ones_like(z[0]))


def _one_hot(classes: Tensor, z: Tensor) -> Tensor:
    return z.new_zeros(z.shape).scatter_(0, classes[None], 1.0)


def trace(
    function: Callable[[Tensor], Tensor], x: Tensor
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """`function(x)`, and a map from weights on it to their gradient at `x`: 0 where it has none."""
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        output = function(x)

    def back(weights: Tensor) -> Tensor:
        if not output.requires_grad:
            return torch.zeros_like(x)
        found = torch.autograd.grad(output, x, weights, retain_graph=True, materialize_grads=True)
        return found[0].nan_to_num(0.0)

    return output.detach(), back


def cross_entropy(y: Tensor) -> AttackLoss:
    """The cross-entropy of the true classes `y`."""
    return CrossEntropy(y)


def margin(y: Tensor, target: Tensor | None = None) -> AttackLoss:
    """The score of `target`, or else of the best wrong class, less the true class's."""
    return Margin(y, target)


def divergence(reference: Tensor) -> AttackLoss:
    """KL(softmax(reference) || softmax(scores))."""
    return Divergence(reference.T.log_softmax(0))
