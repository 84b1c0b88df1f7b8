"""Denial constraints: combinations of comparisons that almost no two real rows meet at once.

Chu, Ilyas and Papotti, "Discovering Denial Constraints", VLDB 2013. Tables here hold one row a
feature, `(features, n)`, and a category is the index of its value.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import torch
from torch import Tensor

import sage_bench as sb

PAIRS, BEAM = 8192, 1024
"""The pairs of rows that are compared, and the pairs of predicates that are tried with a third."""
WITNESSES, SAMPLE, AUDIT = 32, 2048, 40_000
"""The rows that a constraint may be bound to, those that choose among them, and those that test."""
MAX_PREDICATES = 2048
CELLS = 4_000_000
SIGNS = {"==": (0, 0, 1), "!=": (0, 0, 0), "<=": (1, 0, 1), ">": (1, 0, 0)}
SIGNS |= {">=": (0, 1, 1), "<": (0, 1, 0)}
"""Each as an interval around the other row's value: open below, open above, and lying inside."""


class Clauses(NamedTuple):
    """A row breaks a clause if it meets all three predicates. Each field is `(3, clauses)`."""

    feature: Tensor
    low: Tensor
    high: Tensor
    inside: Tensor

    @classmethod
    def of(cls, feature: Tensor, sign: Tensor, value: Tensor) -> Clauses:
        below, above, inside = torch.tensor([*SIGNS.values()]).bool()[sign].unbind(-1)
        slack = 1e-6 * value.abs().clamp(min=1)  # float32's rounding is no difference
        low, high = (value - slack).masked_fill(below, -torch.inf), value + slack
        return cls(feature, low, high.masked_fill(above, torch.inf), inside)

    def meets(self, table: Tensor) -> Tensor:
        """Each predicate on each row, `(3, clauses, n)`."""
        cells, (low, high, inside) = table[self.feature], (part[..., None] for part in self[1:])
        return (cells.clamp(low, high) == cells) == inside

    def broken(self, table: Tensor) -> Tensor:
        """`(clauses, n)`."""
        return torch.cat([_all(self.meets(table[:, part])) for part in self.batches(table)], 1)

    def batches(self, table: Tensor) -> list[slice]:
        size = max(CELLS // max(self.feature.numel(), 1), 1)
        return [slice(start, start + size) for start in range(0, max(table.shape[1], 1), size)]


def features(x: Tensor, space: sb.Space | None) -> Tensor:
    """Encoded rows as a table, on the CPU."""
    if space is None:
        return x.T.float().cpu().contiguous()
    groups = [x[:, group] for group in space.groups.values()]
    codes = [group @ torch.arange(1, group.shape[1] + 1).to(x) for group in groups]
    return torch.stack([*x[:, : len(space.numbers)].unbind(1), *codes]).float().cpu()


def mine(x: Tensor, space: sb.Space | None, count: int, violations: float) -> Clauses:
    """The best `count` clauses of the training rows `x`. The same rows give the same clauses."""
    random = torch.Generator().manual_seed(0)

    def draw(size: int) -> Tensor:
        return features(x[torch.randint(len(x), (size,), generator=random)], space)

    first, second = draw(PAIRS), draw(PAIRS)
    numbers = len(space.numbers) if space else len(first)
    feature, sign = torch.cartesian_prod(torch.arange(len(first)), torch.arange(len(SIGNS))).T
    order = ((feature < numbers) | (sign < 2)).nonzero()[:, 0]
    order = order[torch.randperm(len(order), generator=random)[:MAX_PREDICATES]]
    feature, sign = feature[order], sign[order]
    tests = Clauses.of(feature, sign[:, None], second[feature])
    evidence = (first[feature].clamp(tests.low, tests.high) == first[feature]) == tests.inside
    denials = _discover(evidence.float(), feature, violations, 2 * count)

    witnesses, sample = draw(WITNESSES), draw(SAMPLE)
    fit = []
    for witness in witnesses.T:
        meets = Clauses.of(feature, sign, witness[feature]).meets(sample)
        support = _counts(meets)[denials].amin(0)
        fit.append(support * (_counts(_all(meets[denials])) == 0))
    support, chosen = torch.stack(fit).max(0)
    denials, chosen = denials[:, support > 0], chosen[support > 0]
    bound = Clauses.of(feature[denials], sign[denials], witnesses[feature[denials], chosen])

    audit = features(x[torch.randperm(len(x), generator=random)[:AUDIT]], space)
    kept = (_counts(bound.broken(audit)) <= 1e-4 * audit.shape[1]).nonzero()[:count, 0]
    return Clauses(*(part[:, kept] for part in bound))


def _discover(evidence: Tensor, feature: Tensor, violations: float, count: int) -> Tensor:
    """Minimal constraints of two or three predicates, `(3, count)`, the most telling first.

    A constraint tells more the more pairs meet each shorter part of it, and the fewer meet it all.
    One of two predicates repeats its last.
    """
    one, two = evidence.mean(1), evidence @ evidence.T / PAIRS
    useful = (one > violations) & (one < 1 - violations)
    apart = (feature[:, None] != feature) & useful[:, None] & useful
    a, b = (apart & (two <= violations)).triu().nonzero().T
    short = torch.stack([a, b, b]), one[a].minimum(one[b]), two[a, b]

    possible = apart & (two > violations)
    a, b = possible.triu().nonzero().T
    surprise = (one[a] * one[b] - two[a, b]).argsort(descending=True, stable=True)[:BEAM]
    a, b = a[surprise], b[surprise]
    three = (evidence[a] * evidence[b]) @ evidence.T / PAIRS
    pair, c = (possible[a] & possible[b] & (three <= violations)).nonzero().T
    a, b = a[pair], b[pair]
    long = torch.stack([a, b, c]), two[a, b].minimum(two[a, c]).minimum(two[b, c]), three[pair, c]

    denials, coverage, rate = (torch.cat(parts, -1) for parts in zip(short, long, strict=True))
    denials = denials[:, (coverage - 10 * rate).argsort(descending=True, stable=True)[: 50 * count]]
    seen: Counter[frozenset[int]] = Counter()
    kept = []
    for i, about in enumerate(map(frozenset, feature[denials].T.tolist())):
        seen[about] += 1
        if seen[about] <= 2:  # a constraint and its mirror image; more would say the same again
            kept.append(i)
    return denials[:, kept[:count]]


def project(
    clauses: Clauses, space: sb.Space | None, x: Tensor, attacked: Tensor, worth: Tensor
) -> Tensor:
    """The cells to put back, of as few features as can be, so that rows keep the clauses of `x`.

    Ties go to the features of least `worth`. Putting all back always works.
    """
    real, moved, owner = features(x, space), features(attacked, space), _owners(x.shape[1], space)
    back = torch.zeros_like(real, dtype=torch.bool)
    worth = torch.zeros_like(real).index_add_(0, owner, worth.T.to(real))
    cost = 1 + worth / (2 * worth.sum(0) + 1e-30)
    for part in clauses.batches(real):
        before, after = clauses.meets(real[:, part]), clauses.meets(moved[:, part])
        held = ~_all(before)
        rows = (held & _all(after)).any(0).nonzero()[:, 0]
        clause, row = (held & _all(before | after))[:, rows].nonzero().T
        row = rows[row]
        helps = after[:, clause, row].long() - before[:, clause, row].long()
        back[:, part] = _solve(row, clauses.feature[:, clause], helps, cost[:, part])
    return back[owner].T.to(x.device)


def _solve(row: Tensor, feature: Tensor, helps: Tensor, cost: Tensor) -> Tensor:
    """One binary program for many rows.

    Each clause needs a feature put back where that `helps`, or one left alone where that harms.
    """
    from scipy.optimize import Bounds, LinearConstraint, milp
    from scipy.sparse import coo_array

    back = torch.zeros(cost.numel(), dtype=torch.bool)
    helps[2] *= feature[2] != feature[1]
    cell = feature * cost.shape[1] + row
    while True:  # most clauses leave no choice, and settling those first spares the solver
        put = back[cell]
        met = ((helps > 0) & put).any(0)
        cell, helps = cell[:, ~met], (helps * ~put)[:, ~met]
        forced = (helps > 0) & (helps.abs().sum(0) == 1)
        if not forced.any():
            break
        back[cell[forced]] = True
    if helps.shape[1]:
        slot, clause = helps.nonzero().T
        cells, column = cell[slot, clause].unique(return_inverse=True)
        matrix = coo_array((helps[slot, clause].numpy(), (clause.numpy(), column.numpy())))
        answer = milp(
            cost.flatten()[cells].numpy(),
            constraints=LinearConstraint(matrix, lb=1 - (helps < 0).sum(0).numpy()),
            integrality=1,
            bounds=Bounds(0, 1),
        )
        back[cells] = torch.from_numpy(answer.x > 0.5)
    return back.view(cost.shape)


def _owners(width: int, space: sb.Space | None) -> Tensor:
    """The feature of each encoded column. The mark of a missing cell goes with its number."""
    owner = torch.arange(width)
    if space:
        owner[[*space.marks.values()]] = owner[[*map(space.columns.index, space.marks)]]
        for i, group in enumerate(space.groups.values(), len(space.numbers)):
            owner[group] = i
    return owner


def _all(meets: Tensor) -> Tensor:
    return meets[0] & meets[1] & meets[2]


def _counts(flags: Tensor) -> Tensor:
    return flags.view(torch.uint8).sum(-1, dtype=torch.int32)
