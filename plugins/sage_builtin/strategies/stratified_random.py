import numpy as np

import sage_bench as sb
from sage_builtin.strategies.sampling import Ask, stratified


class StratifiedRandom(sb.Strategy):
    """Keep the same share of each best defense's rows, which means reading every label first.

    The random baseline of the SAGE paper.
    """

    reads_all_labels = True

    def choose(self, pool: sb.Pool, ask: Ask, budget: int) -> np.ndarray:
        return stratified(ask(np.arange(len(pool))), budget)
