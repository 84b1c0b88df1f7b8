from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

import sage_bench as sb
from sage_builtin.selectors.routers import BestMember, Classifying, Router

if TYPE_CHECKING:
    from xgboost import Booster


class BoostedRouter(Classifying):
    """Asks an XGBoost model that has one margin for each label."""

    def __init__(self, model: Booster, labels: Tensor, members: int):
        super().__init__(labels, members)
        self.model = model

    def classify(self, x: np.ndarray) -> np.ndarray:
        return self.model.inplace_predict(x, predict_type="margin").argmax(1)

    def classify_onnx(self, graph: sb.Graph, x: str) -> str:
        return sb.TreeEnsemble.from_xgboost(self.model).answer_onnx(graph, x)


class XGBoost(BestMember):
    """Predict each row's best member with gradient-boosted trees: SAGE's second level.

    Chen and Guestrin, "XGBoost: A Scalable Tree Boosting System", KDD 2016. The defaults are the
    library's, as in the SAGE authors' code.
    """

    rounds: PositiveInt = 100
    """How many trees are grown for each member."""
    depth: PositiveInt = 6
    """The greatest depth of a tree."""
    learning_rate: float = Field(default=0.3, gt=0, le=1)
    """How much of each tree's correction is kept."""

    def learn(self, x: Tensor, classes: Tensor, labels: Tensor, members: int) -> Router:
        import xgboost

        threads = torch.get_num_threads()
        settings = {
            "objective": "multi:softprob",
            "num_class": len(labels),
            "max_depth": self.depth,
            "learning_rate": self.learning_rate,
            "device": str(x.device),
            "nthread": threads,
        }
        rows = xgboost.QuantileDMatrix(x.cpu().numpy(), classes.cpu().numpy(), nthread=threads)
        model = xgboost.train(settings, rows, self.rounds)
        model.set_param({"device": "cpu"})
        return BoostedRouter(model.copy(), labels, members)
