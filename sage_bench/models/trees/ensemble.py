"""A detector made of trees."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from sage_bench.errors import MethodError
from sage_bench.models.trees import operators
from sage_bench.models.trees.nodes import Nodes
from sage_bench.models.trees.tree import Tree, read_sklearn, read_xgboost

if TYPE_CHECKING:
    from xgboost import Booster

    from sage_bench.models.graph import Graph

HALF_VOTE = 0.5
"""Added to each class's votes, so that no score is infinite."""


class TreeEnsemble(nn.Module):
    """Sums of trees over encoded rows. It answers on the CPU, and has no gradient.

    Each of the `sums` is an output. `classes` gives each output's class, by default its own place,
    and a class scores the highest of its outputs. With `votes`, there is one sum, whose leaves hold
    a vote for each class, and a score is the log of a class's votes plus a half.

    The harness bounds exactly this type: a subclass, or a module around it, gets no proof.
    """

    def __init__(
        self,
        sums: Sequence[Sequence[Tree]],
        classes: Sequence[int] | None = None,
        votes: bool = False,
    ):
        super().__init__()
        self.nodes, self.votes = Nodes.pack(sums), bool(votes)
        outputs = len(sums) * self.nodes.value.shape[1]
        self.classes = np.arange(outputs) if classes is None else np.array(classes, np.int64)
        self.width = int(self.nodes.feature.max()) + 1
        if not self.is_whole():
            raise MethodError(
                "A tree ensemble needs a class for each output and an output for each class. "
                "A leaf has one value, or with `votes` one for each class, in a single sum."
            )

    @classmethod
    def from_xgboost(cls, model: Booster, columns: Sequence[int] | None = None) -> TreeEnsemble:
        """Scores are the booster's margins. Where it has one, the first of two classes scores 0.

        `columns` gives the encoded column that each of its features reads; one may come twice.
        """
        sums, sets = read_xgboost(model)
        places = np.arange(model.num_features()) if columns is None else np.asarray(columns)
        if sets or places.shape != (model.num_features(),) or places.min() < 0:
            raise MethodError("The booster must read numbers, each from one of `columns`.")
        sums = [
            [tree._replace(feature=places.take(tree.feature, mode="clip")) for tree in trees]
            for trees in sums
        ]
        return cls([[Tree.leaf(0.0)]] * (len(sums) == 1) + sums)

    @classmethod
    def from_sklearn(cls, model: Any, classes: int) -> TreeEnsemble:
        """The votes of a forest, or of one tree, that was fitted to the indices of `classes`."""
        places = np.eye(classes, dtype=np.float32)[model.classes_]
        trees = [read_sklearn(one.tree_) for one in getattr(model, "estimators_", [model])]
        return cls([[tree._replace(value=tree.value @ places) for tree in trees]], votes=True)

    @classmethod
    def maximum(
        cls, ensembles: Sequence[TreeEnsemble], offsets: Sequence[float], benign: int
    ) -> TreeEnsemble:
        """A union of boosted ensembles, in which the class `benign` scores 0.

        Any other scores the most, over the ensembles, of its lead over `benign` plus their offset.
        """
        sums, classes = [[Tree.leaf(0.0)]], [benign]
        for ensemble, offset in zip(ensembles, offsets, strict=True):
            own, places = ensemble.sums, ensemble.classes.tolist()
            if len(own) != len(places) or places.count(benign) != 1:
                raise MethodError("A maximum is of boosted ensembles with one benign output each.")
            against = [tree._replace(value=-tree.value) for tree in own.pop(places.index(benign))]
            sums += [[Tree.leaf(offset), *trees, *against] for trees in own]
            classes += [place for place in places if place != benign]
        return cls(sums, classes)

    @property
    def sums(self) -> list[list[Tree]]:
        return self.nodes.unpack()

    def is_whole(self) -> bool:
        """Whether its parts fit each other, as they do when it is made."""
        nodes, classes = self.nodes, self.classes
        plain = type(nodes) is Nodes and type(classes) is np.ndarray and type(self.votes) is bool
        if not (plain and nodes.are_trees() and nodes.feature.max() < self.width):
            return False
        if classes.shape != ((nodes.owner.max() + 1) * nodes.value.shape[1],):
            return False
        if (nodes.owner.any() or nodes.value.min() < 0) if self.votes else nodes.value.shape[1] > 1:
            return False
        named = classes if self.votes else np.unique(classes)
        return np.array_equal(named, np.arange(len(named)))

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1] < self.width:
            raise MethodError(f"The trees read {self.width} columns, and rows have {x.shape[1]}.")
        sums = self.nodes.sums(x.detach().float().cpu().numpy())
        if self.votes:
            sums = np.log(sums + HALF_VOTE)
        elif (picks := self._picks()) is not None:
            sums = sums[:, picks].max(2)
        return torch.from_numpy(np.ascontiguousarray(sums, np.float32)).to(x)

    def to_onnx(self, graph: Graph, x: str) -> str:
        return self.scores_onnx(graph, operators.all_sums(graph, x, self.sums))

    def scores_onnx(self, graph: Graph, sums: str) -> str:
        """The class scores that follow from its outputs."""
        if self.votes:
            return graph.op("Log", graph.op("Add", sums, HALF_VOTE))
        if (picks := self._picks()) is None:
            return sums
        return graph.op("ReduceMax", graph.op("Gather", sums, picks, axis=1), [2], keepdims=0)

    def answer_onnx(self, graph: Graph, x: str) -> str:
        """The class with the highest score `(n,)`, which can cost less than the scores."""
        if not self.votes and self._picks() is None:
            return operators.highest_sum(graph, x, self.sums)
        ranked = operators.all_sums(graph, x, self.sums) if self.votes else self.to_onnx(graph, x)
        return graph.op("ArgMax", ranked, axis=1, keepdims=0)

    def _picks(self) -> np.ndarray | None:
        """Each class's outputs, repeated to one length. None if the outputs are the classes."""
        if np.array_equal(self.classes, np.arange(len(self.classes))):
            return None
        counts = np.bincount(self.classes)
        own = [np.flatnonzero(self.classes == k) for k in range(len(counts))]
        return np.array([np.resize(outputs, counts.max()) for outputs in own])
