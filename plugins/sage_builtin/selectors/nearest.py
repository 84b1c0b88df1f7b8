import numpy as np
import torch
from torch import Tensor

import sage_bench as sb
from sage_builtin.selectors.routers import Classifying, Router


class NearestRouter(Classifying):
    """Holds rows `x`, with one label each."""

    def __init__(self, x: np.ndarray, labels: Tensor, members: int):
        from sage_builtin.selectors.manhattan import Index

        super().__init__(labels, members)
        self.x = x
        self._index = Index(x)

    def classify(self, x: np.ndarray) -> np.ndarray:
        return self._index.nearest(x, torch.get_num_threads())


class Nearest(sb.Selector):
    """Use the best member of the nearest known row, in Manhattan distance.

    The "recommendation-based" or "dynamic" baseline of the SAGE paper.
    """

    def fit(self, x: Tensor, outcomes: sb.Outcomes) -> Router:
        return NearestRouter(x.cpu().numpy(), outcomes.best, len(outcomes.members))
