from typing import Literal

import numpy as np
from torch.special import entr

from sage_builtin.strategies.rounds import Round, Rounds
from sage_builtin.strategies.sampling import top


class Uncertainty(Rounds):
    """Label the rows that the forest is least sure of.

    Lewis and Gale, "A Sequential Algorithm for Training Text Classifiers", SIGIR 1994.
    """

    measure: Literal["least-confident", "entropy"] = "least-confident"
    """One less the top probability, or the entropy of all of them."""

    def pick(self, now: Round, size: int) -> np.ndarray:
        if self.measure == "entropy":
            return top(entr(now.forest.probabilities(now.x)).sum(1).numpy(), size)
        return top(now.forest.doubt(now.x), size)
