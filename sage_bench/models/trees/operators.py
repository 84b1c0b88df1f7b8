"""Trees as ONNX operators."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from sage_bench.models.trees.tree import Tree

if TYPE_CHECKING:
    from sage_bench.models.graph import Graph

ROUNDING = 1e-3
"""More than float32 can get a sum of leaves wrong by."""
KEY_BITS = 24
"""How many splits order the rows of a batch: as many as float32 counts exactly."""


def all_sums(graph: Graph, x: str, sums: Sequence[Sequence[Tree]]) -> str:
    """The sums of these trees' leaves `(n, outputs)`, for rows with no missing cell."""
    sums = _without_gaps(sums)
    return _in_order(graph, x, [*chain(*sums)], lambda rows: sums_with_gaps(graph, rows, sums))


def highest_sum(graph: Graph, x: str, margins: Sequence[Sequence[Tree]]) -> str:
    """The output with the highest margin `(n,)`, at about half the cost of all the margins.

    The commonest output is summed in full. The later trees of the others are asked only where
    their highest leaves could still lift one of them that far.
    """
    outputs = _without_gaps(margins)
    favourite = int(np.argmax([trees[0].value.item() for trees in outputs]))

    def cut(share: float) -> tuple[list[list[Tree]], list[list[Tree]], np.ndarray]:
        """Each output's early and late trees, and the most that the late ones can add."""
        ends = [math.ceil(share * len(trees)) for trees in outputs]
        ends[favourite] = len(outputs[favourite])
        early = [trees[:end] for trees, end in zip(outputs, ends, strict=True)]
        late = [trees[end:] or [Tree.leaf(0.0)] for trees, end in zip(outputs, ends, strict=True)]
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
        sums = graph.op("Transpose", sums_with_gaps(graph, rows, early))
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


def sums_with_gaps(graph: Graph, x: str, outputs: Sequence[Sequence[Tree]]) -> str:
    """Each sum has its own operator, as ONNX Runtime is quicker with trees of one output."""
    return graph.op("Concat", *(_summed(graph, x, trees) for trees in outputs), axis=1)


def _without_gaps(sums: Sequence[Sequence[Tree]]) -> list[list[Tree]]:
    """ONNX Runtime is quicker where no split has a rule for missing cells."""
    return [[tree._replace(missing_left=0 * tree.left) for tree in trees] for trees in sums]


def _summed(graph: Graph, x: str, trees: Sequence[Tree]) -> str:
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


def _in_order(graph: Graph, x: str, trees: Sequence[Tree], work: Callable[[str], str]) -> str:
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
