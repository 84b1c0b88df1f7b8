"""Trees that were trained elsewhere, on raw columns with gaps and categories."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from sage_bench.models.trees import operators
from sage_bench.models.trees.ensemble import TreeEnsemble
from sage_bench.models.trees.tree import CodeSet

if TYPE_CHECKING:
    from sage_bench.models.graph import Graph


class RawInput(NamedTuple):
    """One input of a model: a raw number, or what a table gives for a raw cell."""

    matrix: str
    """`"numbers"` or `"text"`."""
    column: int
    table: Mapping[Any, float] | None = None
    """Numbers are looked up as float32."""
    default: float = np.nan

    def of(self, cells: np.ndarray) -> np.ndarray:
        """Its float32 value for each of its column's cells."""
        with np.errstate(over="ignore"):
            cells = cells if self.matrix == "text" else cells.astype(np.float32)
        if self.table is None:
            return cells
        keys = pd.Index(np.array(list(self.table), cells.dtype), cells.dtype)
        values = np.array([*self.table.values(), self.default], np.float32)
        return values[keys.get_indexer(pd.Index(cells, cells.dtype))]

    @staticmethod
    def matrix_onnx(graph: Graph, inputs: Sequence[RawInput]) -> str:
        """Their values in a graph, as float64 `(n, inputs)`."""
        plain = [one.column for one in inputs if one.table is None]
        parts = [graph.op("Gather", "numbers", plain, axis=1)] if plain else []
        for matrix, column, table, default in inputs:
            if table is not None:
                cells = graph.op("Gather", matrix, [column], axis=1)
                keys: Any = {"keys_strings": list(table)}
                if matrix == "numbers":
                    cells, keys = graph.cast(cells, "float32"), {"keys_floats": list(table)}
                keys |= {"values_floats": list(table.values()), "default_float": default}
                parts.append(graph.cast(graph.op("LabelEncoder", cells, **keys), "float64"))
        places = np.argsort([one.table is not None for one in inputs], kind="stable").argsort()
        return graph.op("Gather", graph.op("Concat", *parts, axis=1), places, axis=1)


class RawTrees(nn.Module):
    """An ensemble whose features are the `inputs`, and then whether one is in each of the `sets`.

    An input that equals `missing` is a gap. The harness bounds exactly this type.
    """

    def __init__(
        self,
        ensemble: TreeEnsemble,
        inputs: Sequence[RawInput],
        sets: Sequence[CodeSet] = (),
        missing: float = np.nan,
    ):
        super().__init__()
        self.ensemble, self.inputs, self.missing = ensemble, list(inputs), float(missing)
        self.coded = np.array([feature for feature, _ in sets], np.int64)
        """The input that each set is of."""
        last = max((code for _, codes in sets for code in codes), default=0) + 1
        self.members = np.zeros((last + 2, len(sets)), np.float32)
        """Whether each code is in each set. The last rows are for other codes, and for a gap."""
        self.members[-1] = np.nan
        for i, (_, codes) in enumerate(sets):
            self.members[list(codes), i] = 1

    def forward(self, **raw: np.ndarray) -> Tensor:
        return self.ensemble(torch.from_numpy(self.features(self.given(raw))))

    def given(self, raw: Mapping[str, np.ndarray]) -> np.ndarray:
        """The inputs of raw rows, `(n, inputs)`."""
        return np.column_stack([one.of(raw[one.matrix][:, one.column]) for one in self.inputs])

    def features(self, given: np.ndarray) -> np.ndarray:
        x = self.with_gaps(given)
        places = self.places(x[:, self.coded])
        return np.hstack([x, np.take_along_axis(self.members, places, 0)])

    def with_gaps(self, given: np.ndarray) -> np.ndarray:
        return np.where(given == np.float32(self.missing), np.float32("nan"), given)

    def places(self, codes: np.ndarray) -> np.ndarray:
        """The row of `members` for each code."""
        other = len(self.members) - 2
        known = np.where(codes < 0, other, np.minimum(codes, other))
        return np.nan_to_num(known, nan=other + 1).astype(np.int64)

    def to_onnx(self, graph: Graph, *raw: str) -> str:
        x = graph.cast(RawInput.matrix_onnx(graph, self.inputs), "float32")
        if not np.isnan(self.missing):
            x = graph.op("Where", graph.op("Equal", x, self.missing), np.float32("nan"), x)
        if len(self.coded):
            codes, other = graph.op("Gather", x, self.coded, axis=1), len(self.members) - 2.0
            known = graph.op("Min", codes, other)
            known = graph.op("Where", graph.op("Less", codes, 0.0), other, known)
            places = graph.op("Where", graph.op("IsNaN", codes), other + 1, known)
            sets = graph.op("GatherElements", self.members, graph.cast(places, np.int64))
            x = graph.op("Concat", x, sets, axis=1)
        sums = operators.sums_with_gaps(graph, x, self.ensemble.sums)
        return self.ensemble.scores_onnx(graph, sums)
