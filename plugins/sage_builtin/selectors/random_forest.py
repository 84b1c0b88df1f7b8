from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

import sage_bench as sb
from sage_builtin.selectors.routers import BestMember, Classifying, Router

if TYPE_CHECKING:
    from sklearn.ensemble import RandomForestClassifier


class ForestRouter(Classifying):
    """Asks a scikit-learn forest."""

    def __init__(self, model: RandomForestClassifier, labels: Tensor, members: int):
        super().__init__(labels, members)
        self.model = model

    def classify(self, x: np.ndarray) -> np.ndarray:
        return self.model.predict(x)

    def classify_onnx(self, graph: sb.Graph, x: str) -> str:
        return sb.TreeEnsemble.from_sklearn(self.model, len(self.labels)).answer_onnx(graph, x)


class RandomForest(BestMember):
    """Predict each row's best member with a random forest: SAGE's other second level.

    Breiman, "Random Forests", Machine Learning 45, 2001. The defaults are scikit-learn's, as in
    the SAGE authors' code.
    """

    trees: PositiveInt = 100
    """The size of the forest."""
    depth: PositiveInt | None = None
    """The greatest depth of a tree. By default it grows until its leaves are pure."""

    def learn(self, x: Tensor, classes: Tensor, labels: Tensor, members: int) -> Router:
        from sklearn.ensemble import RandomForestClassifier

        threads = torch.get_num_threads()
        model = RandomForestClassifier(self.trees, max_depth=self.depth, n_jobs=threads)
        model.fit(x.cpu().numpy(), classes.cpu().numpy())
        # With more threads, the trees' votes are added in the order in which they finish.
        return ForestRouter(model.set_params(n_jobs=1), labels, members)
