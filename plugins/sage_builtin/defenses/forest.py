from __future__ import annotations

import torch
from pydantic import PositiveInt
from torch import nn

import sage_bench as sb
from sage_builtin.defenses.trees import Grown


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
        model.fit(*self.weighted(task, task.train))
        return sb.TreeEnsemble.from_sklearn(model, len(task.classes)).eval()
