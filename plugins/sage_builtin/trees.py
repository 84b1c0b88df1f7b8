"""XGBoost's and scikit-learn's trees as ONNX operators."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import sage_bench as sb

if TYPE_CHECKING:
    from xgboost import Booster

ROUNDING = 1e-3
"""More than float32 can get a sum of leaves wrong by."""
KEY_BITS = 24
"""How many splits order the rows of a batch: as many as float32 counts exactly."""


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


def forest_votes(graph: sb.Graph, x: str, grown: Sequence[Any]) -> str:
    """The summed class shares of scikit-learn's trees, for rows with no missing cell."""
    trees = []
    for tree in grown:
        near = tree.threshold.astype(np.float32)
        threshold = np.where(near > tree.threshold, _below(near), near)
        shape = tree.children_left, tree.children_right, tree.feature, threshold
        trees.append(Tree(*shape, 0 * tree.feature, tree.value[:, 0], tree.n_node_samples))
    return _in_order(graph, x, trees, lambda rows: _summed(graph, rows, trees))


def boosted_margins(graph: sb.Graph, x: str, model: Booster, gaps: bool = False) -> str:
    """XGBoost's margins `(n, outputs)`. With `gaps`, rows may hold NaN and category codes."""
    outputs, sets = _boosted(model, gaps)
    if sets:
        x = graph.op("Concat", x, _memberships(graph, x, sets), axis=1)
    if gaps:
        return _margins(graph, x, outputs)
    return _in_order(graph, x, [*chain(*outputs)], lambda rows: _margins(graph, rows, outputs))


def boosted_answer(graph: sb.Graph, x: str, model: Booster) -> str:
    """The output with the highest margin `(n,)`, at about half the cost of all the margins.

    The commonest output is summed in full. The later trees of the others are asked only where
    their highest leaves could still lift one of them that far.
    """
    outputs, _ = _boosted(model, gaps=False)
    favourite = int(np.argmax([trees[0].value.item() for trees in outputs]))

    def cut(share: float) -> tuple[list[list[Tree]], list[list[Tree]], np.ndarray]:
        """Each output's early and late trees, and the most that the late ones can add."""
        ends = [math.ceil(share * len(trees)) for trees in outputs]
        ends[favourite] = len(outputs[favourite])
        early = [trees[:end] for trees, end in zip(outputs, ends, strict=True)]
        late = [trees[end:] or [_leaf(0.0)] for trees, end in zip(outputs, ends, strict=True)]
        lift = [sum(tree.value[tree.left < 0].max() for tree in trees) for trees in late]
        return early, late, np.array(lift, np.float32) + ROUNDING

    def of_one_row() -> str:
        """Each operator costs a microsecond, so this has few, and asks all late trees or none."""
        early, late, lift = cut(0.4)
        lift[favourite] = 0
        sums = _summed(graph, x, _side_by_side(early))
        leader = graph.op("ArgMax", graph.op("Add", sums, lift), axis=1, keepdims=0)

        def in_full() -> str:
            whole = graph.op("Add", sums, _summed(graph, x, _side_by_side(late)))
            return graph.op("ArgMax", whole, axis=1, keepdims=0)

        settled = graph.op("Equal", leader, favourite)
        return graph.branch(settled, lambda: graph.op("Identity", leader), in_full)

    def of_batch(rows: str) -> str:
        early, late, lift = cut(0.3)
        sums = graph.op("Transpose", _margins(graph, rows, early))
        floor = graph.op("Sub", graph.op("Gather", sums, [favourite]), lift[:, None])
        hopeful = graph.op("GreaterOrEqual", sums, floor)
        pairs = graph.op("NonZero", hopeful)
        asked = graph.op("Gather", rows, graph.op("Gather", pairs, 1))
        counts = graph.op("ReduceSum", graph.cast(hopeful, np.int64), [1], keepdims=0)
        parts = graph.ops(len(late), "Split", asked, counts)
        gains = graph.op("Concat", *map(partial(_summed, graph), parts, late), axis=0)
        sums = graph.op(
            "ScatterND",
            graph.op("Where", hopeful, sums, -np.inf),
            graph.op("Transpose", pairs),
            graph.op("Squeeze", gains, [1]),
            reduction="add",
        )
        return graph.op("ArgMax", sums, keepdims=0)

    alone = graph.op("Equal", graph.op("Shape", x, end=1), 1)
    return graph.branch(
        alone, of_one_row, lambda: _in_order(graph, x, [*chain(*outputs)], of_batch)
    )


def _side_by_side(outputs: Sequence[Sequence[Tree]]) -> list[Tree]:
    """Trees of one output each, as trees of all the outputs."""
    places = np.eye(len(outputs))
    return [t._replace(value=t.value * places[k]) for k, trees in enumerate(outputs) for t in trees]


def _margins(graph: sb.Graph, x: str, outputs: Sequence[Sequence[Tree]]) -> str:
    """ONNX Runtime has a quicker path for trees of one output."""
    return graph.op("Concat", *(_summed(graph, x, trees) for trees in outputs), axis=1)


def _boosted(model: Booster, gaps: bool) -> tuple[list[list[Tree]], list[Any]]:
    """Each output's trees, its intercept first, and the sets of categories that they split on."""
    saved = json.loads(model.save_raw("json"))["learner"]["gradient_booster"]
    grown = saved.get("gbtree", saved)["model"]
    weights = saved.get("weight_drop") or grown.get("weight_drop")  # DART's, by XGBoost's version
    sets: dict[tuple[int, tuple[int, ...]], int] = {}
    outputs = [[_leaf(margin)] for margin in _intercepts(model)]
    for i, (tree, output) in enumerate(zip(grown["trees"], grown["tree_info"], strict=True)):
        weight = weights[i] if weights else 1
        outputs[output].append(_boosted_tree(tree, weight, sets, model.num_features(), gaps))
    return outputs, list(sets)


def _intercepts(model: Booster) -> np.ndarray:
    """The margins that XGBoost starts from: what it adds unless it is told to start from 0."""
    import xgboost

    row = np.full((1, model.num_features()), np.nan)
    ask = partial(model.predict, output_margin=True, validate_features=False, strict_shape=True)
    whole = ask(xgboost.DMatrix(row))
    return (whole - ask(xgboost.DMatrix(row, base_margin=0 * whole)))[0]


def _leaf(value: float) -> Tree:
    none, zero = np.array([-1]), np.array([0])
    return Tree(none, none, zero, zero, zero, np.array([[value]]), zero)


def _boosted_tree(
    tree: dict[str, Any], weight: float, sets: dict[Any, int], width: int, gaps: bool
) -> Tree:
    """A split on a set of categories reads a further feature, which says if the row's is in it."""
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
        np.array(tree["default_left"]) * gaps,
        conditions[:, None] * weight,
        np.array(tree["sum_hessian"]),
    )


def _memberships(graph: sb.Graph, x: str, sets: list[tuple[int, tuple[int, ...]]]) -> str:
    """For each feature and set of codes: 1 where the row's code is in it, else 0, or NaN."""
    last = max(code for _, codes in sets for code in codes) + 1
    table = np.zeros((last + 2, len(sets)), np.float32)
    table[-1] = np.nan
    for i, (_, members) in enumerate(sets):
        table[list(members), i] = 1
    codes = graph.op("Gather", x, [feature for feature, _ in sets], axis=1)
    known = graph.op("Min", graph.op("Where", graph.op("IsNaN", codes), -1.0, codes), float(last))
    return graph.op("GatherElements", table, graph.cast(known, np.int64))


def _summed(graph: sb.Graph, x: str, trees: Sequence[Tree]) -> str:
    nodes = Tree(*map(np.concatenate, zip(*trees, strict=True)))
    sizes = [len(tree.left) for tree in trees]
    owner = np.repeat(np.arange(len(trees)), sizes)
    number = np.concatenate([np.arange(size) for size in sizes])
    inner = nodes.left >= 0
    counted = nodes.value != 0
    counted[:, 0] |= ~counted.any(1)  # every leaf needs a weight
    leaf, target = np.nonzero(counted & ~inner[:, None])
    columns = {
        "nodes_treeids": owner,
        "nodes_nodeids": number,
        "nodes_modes": np.where(inner, "BRANCH_LEQ", "LEAF"),
        "nodes_featureids": nodes.feature * inner,
        "nodes_values": np.where(inner, nodes.threshold, 0.0),
        "nodes_truenodeids": nodes.left * inner,
        "nodes_falsenodeids": nodes.right * inner,
        "nodes_missing_value_tracks_true": nodes.missing_left * inner,
        "target_treeids": owner[leaf],
        "target_nodeids": number[leaf],
        "target_ids": target,
        "target_weights": nodes.value[leaf, target],
    }
    lists = {name: column.tolist() for name, column in columns.items()}
    return graph.op("TreeEnsembleRegressor", x, n_targets=nodes.value.shape[1], **lists)


def _in_order(graph: sb.Graph, x: str, trees: Sequence[Tree], work: Callable[[str], str]) -> str:
    """`work` on each distinct row, sorted by the splits that part most rows.

    Like rows then follow each other down like branches, which the processor foresees: that halves
    the time of a batch.
    """
    parted: Counter[tuple[int, float]] = Counter({(0, 0.0): 0})
    for tree in trees:
        for node in np.flatnonzero(tree.left[:63] >= 0):
            fewer = min(tree.cover[tree.left[node]], tree.cover[tree.right[node]])
            parted[tree.feature[node], tree.threshold[node]] += fewer / tree.cover[0]
    features, thresholds = zip(*(split for split, _ in parted.most_common(KEY_BITS)), strict=True)
    sides = graph.op(
        "Greater", graph.op("Gather", x, features, axis=1), np.array(thresholds, np.float32)
    )
    places = np.float32(0.5) ** np.arange(len(features), dtype=np.float32)[:, None]
    key = graph.op("MatMul", graph.cast(sides, np.float32), places)
    _, first, back = graph.ops(3, "Unique", graph.op("Concat", key, x, axis=1), axis=0)
    return graph.op("Gather", work(graph.op("Gather", x, first)), back)


def _below(values: np.ndarray) -> np.ndarray:
    return np.nextafter(values, np.float32(-np.inf))
