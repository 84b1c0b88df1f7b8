"""The loop that the active-learning strategies share."""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np
from pydantic import Field, PositiveInt

import sage_bench as sb
from sage_builtin.strategies.forest import Forest
from sage_builtin.strategies.sampling import Ask, stratified, uniform


class Round(NamedTuple):
    """What a strategy knows when it picks a batch."""

    working: np.ndarray
    """The pool's indices of the unlabelled rows to pick from."""
    forest: Forest
    pool: sb.Pool
    labelled: np.ndarray
    """The pool's indices that were asked for so far."""

    @property
    def x(self) -> np.ndarray:
        """A copy of the working rows. It is large, so it lasts only as long as it is used."""
        return self.pool.x[self.working]


class Rounds(sb.Strategy):
    """Label some random rows, then refit a forest and let it pick a batch, round after round."""

    seed_share: float = Field(default=0.2, gt=0, le=1)
    """The share of the budget spent on the first rows, drawn evenly from the attacks."""
    rounds: PositiveInt = 5
    """How many equal batches the rest of the budget is spent in."""
    working_set: PositiveInt = 50_000
    """How many unlabelled rows a round looks at, or ten batches' worth if that is more."""
    trees: PositiveInt = 100
    """The size of the forest."""
    depth: PositiveInt = 12
    """The greatest depth of its trees."""
    tree_rows: PositiveInt = 2000
    """The most labelled rows that one tree draws."""

    @abstractmethod
    def pick(self, now: Round, size: int) -> np.ndarray:
        """The positions in `now.working` of `size` rows."""

    def choose(self, pool: sb.Pool, ask: Ask, budget: int) -> np.ndarray:
        budget = min(budget, len(pool))
        labelled = stratified(pool.attack, math.ceil(self.seed_share * budget))
        for left in range(self.rounds, 0, -1):
            if not (size := math.ceil((budget - len(labelled)) / left)):
                break
            shown = uniform(len(labelled), 10 * self.tree_rows)
            x, labels = pool.x[labelled[shown]], ask(labelled)[shown]
            forest = Forest(x, labels, pool.members, self.trees, self.depth, self.tree_rows)
            working = np.delete(np.arange(len(pool)), labelled)
            working = working[uniform(len(working), max(self.working_set, 10 * size))]
            picked = self.pick(Round(working, forest, pool, labelled), size)
            labelled = np.concatenate([labelled, working[picked]])
        ask(labelled)
        return labelled
