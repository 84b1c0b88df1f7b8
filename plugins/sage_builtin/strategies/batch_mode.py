import numpy as np
import torch
from torch import Tensor

from sage_builtin.strategies.rounds import Round, Rounds
from sage_builtin.strategies.spread import farthest_first


class BatchMode(Rounds):
    """Label rows far from every labelled one, and later those that the forest is unsure of.

    Cardoso et al., "Ranked batch-mode active learning", Information Sciences 379, 2017.
    """

    def pick(self, now: Round, size: int) -> np.ndarray:
        taken = len(now.labelled)
        unlabelled = 1 - taken / len(now.pool)
        doubt = torch.cat([torch.zeros(taken), torch.from_numpy(now.forest.doubt(now.x))])

        def merit(distance: Tensor, rows: Tensor) -> Tensor:
            return torch.lerp(doubt[rows], distance / (1 + distance), unlabelled)

        x = now.pool.x[np.concatenate([now.labelled, now.working])]
        return farthest_first(x, taken, size, merit) - taken
