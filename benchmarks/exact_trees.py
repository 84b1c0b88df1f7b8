"""The exact least margin of boosted trees in a box, by mixed-integer programming.

Kantchelian et al., "Evasion and Hardening of Tree Ensemble Classifiers", ICML 2016. It reads
XGBoost's own dump, and shares no code with the harness's proofs, so it can judge them.
"""

import json
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array
from xgboost import Booster, DMatrix


class Milp:
    def __init__(self, model: Booster, columns: Sequence[int] | None = None):
        """`columns` gives the column that each of the model's features reads."""
        self.model, self.columns = model, list(columns or range(model.num_features()))
        self.trees = [json.loads(tree) for tree in model.get_dump(dump_format="json")]

    def margins(self, x: np.ndarray) -> np.ndarray:
        return self.model.predict(
            DMatrix(x[None, self.columns]), output_margin=True, strict_shape=True
        )[0]

    def least(self, weights: np.ndarray, lo: np.ndarray, hi: np.ndarray, seconds: float) -> float:
        """Of `weights @ margins`; NaN if time runs out. Each leaf and split has a variable."""
        costs: list[float] = []
        splits: dict[tuple[int, float], int] = {}
        rows: list[tuple[dict[int, float], float, float]] = []

        def variable(cost: float = 0) -> int:
            costs.append(cost)
            return len(costs) - 1

        def leaves(node: dict[str, Any], weight: float) -> list[int]:
            if "leaf" in node:
                return [variable(weight * node["leaf"])]
            column, cut = self.columns[int(node["split"][1:])], np.float32(node["split_condition"])
            yes, no = sorted(node["children"], key=lambda child: child["nodeid"] != node["yes"])
            if hi[column] < cut or lo[column] >= cut:
                return leaves(yes if hi[column] < cut else no, weight)
            if (key := (column, float(cut))) not in splits:
                splits[key] = variable()
            below, above = leaves(yes, weight), leaves(no, weight)
            rows.append((dict.fromkeys(below, 1.0) | {splits[key]: -1}, -np.inf, 0))
            rows.append((dict.fromkeys(above, 1.0) | {splits[key]: 1}, -np.inf, 1))
            return below + above

        for i, tree in enumerate(self.trees):
            if weight := weights[i % len(weights)]:
                rows.append((dict.fromkeys(leaves(tree, weight), 1.0), 1, 1))
        order = sorted(splits)
        for one, other in pairwise(order):
            if one[0] == other[0]:
                rows.append(({splits[one]: 1, splits[other]: -1}, -np.inf, 0))
        i, j, values = zip(
            *((i, *t) for i, r in enumerate(rows) for t in r[0].items()), strict=True
        )
        _, lower, upper = zip(*rows, strict=True)
        result = milp(
            costs,
            integrality=np.isin(np.arange(len(costs)), [*splits.values()]),
            bounds=Bounds(0, 1),
            constraints=LinearConstraint(coo_array((values, (i, j))), lower, upper),
            options={"mip_rel_gap": 0, "time_limit": seconds},
        )
        if result.status:
            return np.nan
        point = lo.copy()
        for column, cut in order:
            if result.x[splits[column, cut]] < 0.5:
                point[column] = cut
        return float(weights @ self.margins(point))
