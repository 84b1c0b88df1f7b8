from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from pydantic import PositiveInt
from torch import nn

import sage_bench as sb
from sage_builtin.defenses.trees import Grown, Trees
from sage_builtin.trees import forest_votes

if TYPE_CHECKING:
    from sklearn.ensemble import RandomForestClassifier


class Voting(Trees):
    """Scores are the log of each class's votes, plus half a vote so that none is infinite."""

    def __init__(self, model: RandomForestClassifier, classes: int):
        super().__init__()
        self.trees = [estimator.tree_ for estimator in model.estimators_]
        self.known, self.classes = model.classes_, classes

    def answer(self, x: np.ndarray) -> np.ndarray:
        votes = np.zeros((len(x), self.classes))
        # The forest's own `predict_proba` spends milliseconds a call on checks and threads.
        votes[:, self.known] = sum(tree.value[:, 0].take(tree.apply(x), 0) for tree in self.trees)
        return np.log(votes + 0.5)

    def to_onnx(self, graph: sb.Graph, x: str) -> str:
        places = np.eye(self.classes, dtype=np.float32)[self.known]
        votes = graph.op("MatMul", forest_votes(graph, x, self.trees), places)
        return graph.op("Log", graph.op("Add", votes, 0.5))


class Forest(Grown):
    """A random forest with no defense, as many deployed detectors are.

    Breiman, "Random Forests", Machine Learning 45, 2001. The defaults are scikit-learn's.
    """

    trees: PositiveInt = 100
    """The size of the forest."""
    depth: PositiveInt | None = None
    """The greatest depth of a tree. By default it grows until its leaves are pure."""
    leaf_rows: PositiveInt = 1
    """The fewest training rows in a leaf."""

    def fit(self, task: sb.Task) -> nn.Module:
        from sklearn.ensemble import RandomForestClassifier

        model = RandomForestClassifier(
            self.trees,
            max_depth=self.depth,
            min_samples_leaf=self.leaf_rows,
            n_jobs=torch.get_num_threads(),
        )
        return Voting(model.fit(*self.weighted(task, task.train)), len(task.classes)).eval()
