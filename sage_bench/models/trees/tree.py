"""One tree, as read from XGBoost or scikit-learn."""

from __future__ import annotations

import json
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from xgboost import Booster

CodeSet = tuple[int, tuple[int, ...]]
"""A feature, and some of its category codes."""


class Tree(NamedTuple):
    """One entry for each node. A row goes left where its feature is at most the threshold."""

    left: np.ndarray
    """Negative at a leaf."""
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    value: np.ndarray
    """`(nodes, outputs)`."""
    cover: np.ndarray
    """How much of the training rows came through."""

    @classmethod
    def leaf(cls, value: float) -> Tree:
        """A constant."""
        none, zero = np.array([-1]), np.array([0])
        return cls(none, none, zero, zero, zero, np.array([[value]]), zero)


def read_sklearn(tree: Any) -> Tree:
    """From an estimator's `tree_`, which compares float32 rows with float64 thresholds."""
    near = tree.threshold.astype(np.float32)
    threshold = np.where(near > tree.threshold, _below(near), near)
    shape = tree.children_left, tree.children_right, tree.feature, threshold
    return Tree(*shape, 0 * tree.feature, tree.value[:, 0], tree.n_node_samples)


def read_xgboost(model: Booster) -> tuple[list[list[Tree]], list[CodeSet]]:
    """Each margin's trees, its intercept first, and the sets of categories that they split on.

    A split on a set reads a further feature, after the model's own: 1 if the row's code is in it.
    """
    saved = json.loads(model.save_raw("json"))["learner"]["gradient_booster"]
    grown = saved.get("gbtree", saved)["model"]
    weights = saved.get("weight_drop") or grown.get("weight_drop")  # DART's, by XGBoost's version
    sets: dict[CodeSet, int] = {}
    margins, width = [[Tree.leaf(margin)] for margin in _intercepts(model)], model.num_features()
    for i, (tree, margin) in enumerate(zip(grown["trees"], grown["tree_info"], strict=True)):
        margins[margin].append(_boosted_tree(tree, weights[i] if weights else 1, sets, width))
    return margins, list(sets)


def _intercepts(model: Booster) -> np.ndarray:
    """The margins that XGBoost starts from: what it adds unless it is told to start from 0."""
    import xgboost

    row = np.full((1, model.num_features()), np.nan)
    ask = partial(model.predict, output_margin=True, validate_features=False, strict_shape=True)
    whole = ask(xgboost.DMatrix(row))
    return (whole - ask(xgboost.DMatrix(row, base_margin=0 * whole)))[0]


def _boosted_tree(
    tree: dict[str, Any], weight: float, sets: dict[CodeSet, int], width: int
) -> Tree:
    conditions = np.array(tree["split_conditions"], np.float32)
    feature, threshold = np.array(tree["split_indices"]), _below(conditions)
    for node, start, size in zip(
        *(tree[f"categories_{key}"] for key in ("nodes", "segments", "sizes")), strict=True
    ):
        split = (int(feature[node]), tuple(tree["categories"][start : start + size]))
        feature[node], threshold[node] = width + sets.setdefault(split, len(sets)), 0.5
    return Tree(
        np.array(tree["left_children"]),
        np.array(tree["right_children"]),
        feature,
        threshold,
        np.array(tree["default_left"]),
        conditions[:, None] * weight,
        np.array(tree["sum_hessian"]),
    )


def _below(values: np.ndarray) -> np.ndarray:
    return np.nextafter(values, np.float32(-np.inf))
