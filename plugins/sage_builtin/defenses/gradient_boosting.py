from __future__ import annotations

from typing import Any

import torch
from pydantic import Field, PositiveInt
from torch import nn

import sage_bench as sb
from sage_builtin.defenses.trees import Grown


class GradientBoosting(Grown):
    """Gradient-boosted trees with no defense, as many deployed detectors are.

    Chen and Guestrin, "XGBoost: A Scalable Tree Boosting System", KDD 2016. The defaults are the
    library's, with early stopping on the validation rows.
    """

    rounds: PositiveInt = 100
    """The most trees that are grown for each class."""
    depth: PositiveInt = 6
    """The greatest depth of a tree."""
    learning_rate: float = Field(default=0.3, gt=0, le=1)
    """How much of each tree's correction is kept."""
    patience: PositiveInt = 10
    """Stop after this many rounds in which the validation loss did not fall."""

    def fit(self, task: sb.Task) -> nn.Module:
        import xgboost

        threads, classes = torch.get_num_threads(), len(task.classes)
        settings: dict[str, Any] = {
            "objective": "binary:logistic" if classes == 2 else "multi:softprob",
            "num_class": 0 if classes == 2 else classes,
            "max_depth": self.depth,
            "learning_rate": self.learning_rate,
            "device": str(task.device),
            "nthread": threads,
        }
        train, validation = (
            xgboost.DMatrix(x, y, weight=weights, nthread=threads)
            for x, y, weights in (self.weighted(task, r) for r in (task.train, task.validation))
        )
        model = xgboost.train(
            settings,
            train,
            self.rounds,
            evals=[(validation, "validation")],
            early_stopping_rounds=self.patience,
            verbose_eval=False,
        )
        model.set_param({"device": "cpu"})
        return sb.TreeEnsemble.from_xgboost(model[: model.best_iteration + 1]).eval()
