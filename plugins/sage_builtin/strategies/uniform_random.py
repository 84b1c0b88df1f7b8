import numpy as np

import sage_bench as sb
from sage_builtin.strategies.sampling import Ask, uniform


class UniformRandom(sb.Strategy):
    """Label random rows: the baseline that an active learner has to beat."""

    def choose(self, pool: sb.Pool, ask: Ask, budget: int) -> np.ndarray:
        chosen = uniform(len(pool), budget)
        ask(chosen)
        return chosen
