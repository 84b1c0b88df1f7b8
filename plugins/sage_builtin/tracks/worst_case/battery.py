"""Which attacks the battery runs on a system, in what order and how hard."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Literal

from pydantic import Field, PositiveInt

import sage_bench as sb
from sage_builtin.attacks.search.branch_and_bound import BranchAndBound
from sage_builtin.attacks.search.gradients import Decoy, MarginAPGD
from sage_builtin.attacks.search.members import MemberAPGD
from sage_builtin.attacks.search.neighbours import Neighbours
from sage_builtin.attacks.search.plausible import Plausible
from sage_builtin.attacks.search.queries import Boundary, Square
from sage_builtin.attacks.search.surrogate import Surrogate

VERSION = 3


class Battery(sb.Settings):
    battery: Literal[1, 2, 3] = 3
    """The battery's version. It rises with every change that can move a score, and the current
    one always runs."""
    steps: PositiveInt = 20
    """Gradient steps in one attempt."""
    restarts: PositiveInt = 16
    """Attempts from random starts, after those from the clean row."""
    targets: PositiveInt = 9
    """How many of a row's likeliest wrong classes are aimed at, one by one."""
    queries: int = Field(default=200, gt=0, le=20_000)
    """What each search without gradients may ask about one row at one epsilon."""
    updates: int = Field(default=150, gt=0, le=20_000)
    """Training steps of the surrogate, in each of its rounds."""
    draws: int = Field(default=32, gt=0, le=1000)
    """How often a randomised system is asked about a point."""

    def stages(
        self, search: sb.Search, added: Mapping[str, sb.Attack]
    ) -> Iterator[tuple[str, sb.Attack]]:
        """The `added` attacks come last, so they change nothing that the others find."""
        yield from ((attack.stage, attack) for attack in self._attacks(search))
        yield from added.items()

    def _attacks(self, search: sb.Search) -> Iterator[sb.SearchAttack]:
        steps, targets, restarts = self.steps, self.targets, self.restarts
        yield Decoy(steps=steps, targets=targets)
        if search.members:
            yield MemberAPGD(steps=steps, targets=targets, restarts=restarts)
        if search.flat < 1:
            yield MarginAPGD(steps=steps, targets=targets, restarts=0)
        search.prove()
        if search.trees:
            yield BranchAndBound()
        if search.flat < 1:
            yield MarginAPGD(steps=steps, restarts=restarts, from_row=False)
        search.collide()
        neighbours = Neighbours(count=self.queries // 25 + 1)
        if search.is_opaque:
            yield Surrogate(steps=steps // 2 + 1, updates=self.updates)
        yield neighbours
        yield Square(queries=self.queries)
        if search.is_opaque:
            yield Boundary(queries=self.queries)
        if not search.is_transparent:
            yield Plausible(queries=self.queries)
        yield neighbours
