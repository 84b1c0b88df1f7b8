from __future__ import annotations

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
        self._index = Index(x)

    def classify(self, x: np.ndarray) -> np.ndarray:
        return self._index.nearest(x, torch.get_num_threads())

    def classify_onnx(self, graph: sb.Graph, x: str) -> str:
        """Every distance, added up column by column as the index does, so that ties fall alike."""
        rows, columns = self._index.known()

        def nearest(row: str) -> str:
            total = graph.constant(0.0)
            for i, column in enumerate(columns):
                gap = graph.op("Sub", column, graph.op("Gather", row, i))
                total = graph.op("Add", total, graph.op("Abs", gap))
            return graph.op("ArgMin", total, keepdims=0)

        return graph.op("Gather", rows, graph.each_row(x, nearest))


class Nearest(sb.Selector):
    """Use the best member of the nearest known row, in Manhattan distance.

    The "recommendation-based" or "dynamic" baseline of the SAGE paper.
    """

    def fit(self, x: Tensor, outcomes: sb.Outcomes) -> Router:
        return NearestRouter(x.cpu().numpy(), outcomes.best, len(outcomes.members))
