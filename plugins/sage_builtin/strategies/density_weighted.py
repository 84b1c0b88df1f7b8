import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt

from sage_builtin.strategies.rounds import Round, Rounds
from sage_builtin.strategies.sampling import top


class DensityWeighted(Rounds):
    """Label rows that the forest is unsure of and that resemble many others.

    Settles and Craven, "An Analysis of Active Learning Strategies for Sequence Labeling Tasks",
    EMNLP 2008.
    """

    beta: NonNegativeFloat = 1.0
    """The power of the density. At 0 this is `uncertainty`."""
    references: PositiveInt = 2000
    """How many unlabelled rows, evenly spaced through the pool, the density is estimated from."""

    def pick(self, now: Round, size: int) -> np.ndarray:
        x = now.x
        spaced = np.linspace(0, len(x) - 1, min(self.references, len(x)), dtype=int)
        return top(now.forest.doubt(x) * density(x, x[spaced]) ** self.beta, size)


def density(x: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Each row's mean similarity to the references, 1 / (1 + Euclidean distance)."""
    others = torch.from_numpy(references)
    chunks = torch.from_numpy(x).split(512)
    return torch.cat([torch.cdist(c, others).add_(1).reciprocal_().mean(1) for c in chunks]).numpy()
