"""A model as an ONNX file."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper

import sage_bench as sb
from sage_builtin.defenses.own_model.inputs import Feed
from sage_builtin.defenses.own_model.running import Output, evaluate, in_order, log_scores
from sage_builtin.defenses.own_model.saved import Read, Sample, Saved

REAL = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
DISTANCES = {"Pow", "Abs", "ReduceL1", "ReduceL2", "ReduceSumSquare"}
PASSING = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Sqrt", "Log"}
PASSING |= {"ReduceMean", "ReduceSum", "ReduceMax", "Neg"}
"""What may stand between a distance and the output that reports it."""
AGREEMENT = 0.8
"""Scores that give fewer of the graph's own labels than this are not the scores behind them."""
ANOMALY = (
    "its one output is an anomaly score, such as an autoencoder's error, and no probability. End "
    "its graph with a Sigmoid of that score less your threshold."
)


class OnnxFile(Saved):
    def __init__(self, content: bytes):
        self.model = sb.read_graph(content)
        graph = self.model.graph
        constants = {tensor.name for tensor in graph.initializer}
        self.inputs = [value for value in graph.input if value.name not in constants]
        self.shapes = [[d.dim_value for d in v.type.tensor_type.shape.dim] for v in self.inputs]
        if not self.inputs:
            raise sb.InputError("it has no input.")
        for shape in self.shapes:
            if shape[2:] and not all(shape[1:]):
                sizes = ", ".join(str(size or "any") for size in shape[1:])
                raise sb.InputError(f"its input of shape (rows, {sizes}) has no one width.")
        self.by_name = len(self.inputs) > 1
        self.names = [value.name for value in self.inputs] if self.by_name else None
        self.width = (
            len(self.inputs) if self.by_name else math.prod(self.shapes[0][1:] or [0]) or None
        )
        labels = [
            [v.decode() for v in a.strings] or list(a.ints)
            for node in graph.node
            for a in node.attribute
            if a.name.startswith("classlabels_")
        ]
        self.values: list[Any] | None = labels[-1] if labels else None
        self.labels = [str(label) for label in self.values] if self.values else None
        self.classes = len(self.labels) if self.labels else None
        self._keep_scores_and_label()

    def read(self, feed: Feed, names: list[str], sample: Sample, threshold: float | None) -> Read:
        graph = sb.Graph(**sample.raw)
        given = self._add(graph, feed, names, sample)
        values = evaluate(graph, given.scores, sample)
        scores = log_scores(graph, given, values[~np.isnan(values).any(1)], threshold)
        own = torch.from_numpy(evaluate(graph, scores, sample))
        return Read(own, partial(in_order, graph, given.scores, scores))

    def _add(self, graph: sb.Graph, feed: Feed, names: list[str], sample: Sample) -> Output:
        fed = {}
        columns = [[name] for name in names] if self.by_name else [names]
        for value, shape, own in zip(self.inputs, self.shapes, columns, strict=True):
            dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            if dtype.kind == "O":
                cells = graph.op("Gather", "text", [feed.text(own[0])], axis=1)
            else:
                cells = graph.cast(sb.RawInput.matrix_onnx(graph, [*map(feed.number, own)]), dtype)
            flat = len(shape) in (0, 2)
            fed[value.name] = cells if flat else graph.op("Reshape", cells, [-1, *shape[1:]])
        given, *label = graph.include(self.model, fed)
        scores = graph.op("Flatten", graph.cast(given, "float32"))
        values = evaluate(graph, scores, sample)
        usable = ~np.isnan(values).any(1)
        if label:
            return self._following_label(graph, scores, label[0], values, usable, sample)
        unbounded = values[usable].min(initial=0) >= 0 and values[usable].max(initial=0) > 1.001
        if values.shape[1] == 1 and (unbounded or self._ends_in_a_distance()):
            raise sb.InputError(ANOMALY)
        return Output(scores)

    def _following_label(
        self,
        graph: sb.Graph,
        scores: str,
        label: str,
        values: np.ndarray,
        usable: np.ndarray,
        sample: Sample,
    ) -> Output:
        """The graph's label is its answer, and its scores are turned the way that agrees."""
        known = self.values or list(range(max(2, values.shape[1])))
        if isinstance(known[0], str):
            keys: Any = {"keys_strings": known}
        else:
            label, keys = graph.cast(label, np.int64), {"keys_int64s": known}
        label = graph.op("Reshape", label, [-1])
        answer = graph.op("LabelEncoder", label, values_int64s=range(len(known)), **keys)
        own = evaluate(graph, answer, sample)
        if len(own) != len(values):
            return Output(scores)  # whatever that output is, it is no label for each row
        if (own < 0).any():
            other = "its labels are not the classes of its scores."
            raise sb.InputError(ANOMALY if values.shape[1] == 1 else other)
        if values.shape[1] > 1:
            readings = {1.0: values.argmax(1), -1.0: values.argmin(1)}
        else:
            middle = 0.5 * (abs(values[usable] - 0.5) < 0.501).all()
            readings = {1.0: values[:, 0] > middle, -1.0: values[:, 0] < middle}
        shares = {sign: (read == own)[usable].mean() for sign, read in readings.items()}
        sign = -1.0 if shares[-1.0] > max(shares[1.0], AGREEMENT) else 1.0
        if max(2, values.shape[1]) != len(known) or shares[sign] < AGREEMENT:
            raise sb.InputError(
                f"its scores give its own labels on only {shares[sign]:.0%} of the rows, so they "
                "are not its classes' scores. Convert it with one probability for each class."
            )
        return Output(graph.op("Mul", scores, sign), answer)

    def _ends_in_a_distance(self) -> bool:
        graph = self.model.graph
        makers = {name: node for node in graph.node for name in node.output}
        constants = {tensor.name for tensor in graph.initializer}
        constants |= {name for name, node in makers.items() if node.op_type == "Constant"}
        node = makers.get(graph.output[0].name)
        while node is not None:
            varying = [name for name in node.input if name and name not in constants]
            if node.op_type in DISTANCES or (node.op_type == "Mul" and varying[1:] == varying[:1]):
                return True
            scaled = node.op_type in ("Mul", "Div") and len(varying) == 1
            node = makers.get(varying[0]) if node.op_type in PASSING or scaled else None
        return False

    def _keep_scores_and_label(self) -> None:
        """The scores become a matrix where they were a dictionary for each row."""
        graph = self.model.graph
        kinds = {value.name: value.type.tensor_type.elem_type for value in graph.output}
        found = [node.input[0] for node in graph.node if node.op_type == "ZipMap"]
        found += [name for name, kind in kinds.items() if kind in REAL]
        if not found:
            raise sb.InputError("none of its outputs holds scores or probabilities.")
        labels = [name for name, kind in kinds.items() if kind and kind not in REAL]
        del graph.output[:]
        graph.output.extend(map(helper.make_empty_tensor_value_info, [found[0], *labels[:1]]))
