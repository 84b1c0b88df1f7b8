"""From the outputs of a model's ONNX graph to a detector."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.defenses.own_model.saved import NEVER, Sample, require_two_classes

LEAST = 1e-30
"""The probability that stands for 0, so that scores are finite."""


class Output(NamedTuple):
    """Values of a graph."""

    scores: str
    """Class scores or probabilities."""
    answer: str | None = None
    """The index of the class that the model itself answers, where it says."""


class Running(nn.Module):
    """Runs an ONNX graph from raw rows to one matrix."""

    def __init__(self, content: bytes):
        super().__init__()
        self.content = content
        self._session: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_session": None}

    def forward(self, **raw: np.ndarray) -> Tensor:
        self._session = self._session or sb.open_graph(self.content, torch.get_num_threads())
        read = [value.name for value in self._session.get_inputs()]
        parts = [
            self._session.run(None, {name: raw[name][start : start + 4096] for name in read})[0]
            for start in range(0, len(raw["numbers"]) or 1, 4096)
        ]
        return torch.cat([*map(torch.from_numpy, parts)])

    def to_onnx(self, graph: sb.Graph, *raw: str) -> str:
        model = sb.read_graph(self.content)
        return graph.include(model, {value.name: value.name for value in model.graph.input})[0]


def evaluate(graph: sb.Graph, value: str, sample: Sample) -> np.ndarray:
    """One of the graph's values on the sample's rows."""
    try:
        return Running(graph.finish(value=graph.cast(value, "float32")))(**sample.raw).numpy()
    except Exception as error:  # ONNX Runtime has many errors of its own
        raise sb.InputError(f"it fails on these rows: {error}") from error


def log_scores(graph: sb.Graph, output: Output, values: np.ndarray, threshold: float | None) -> str:
    """Log probabilities over their thresholds, of which the model's own answer is highest."""
    given, width = output.scores, values.shape[1]
    whole = width == 1 or (abs(values.sum(1) - 1) < 1e-3).all()
    if not (whole and (abs(values - 0.5) < 0.501).all()):
        given = graph.op("Sigmoid" if width == 1 else "Softmax", given)
    if width == 1:
        given, width = graph.op("Concat", graph.op("Sub", 1.0, given), given, axis=1), 2
    scores = graph.op("Log", graph.op("Max", given, LEAST))
    answer = output.answer or graph.op("ArgMax", given, axis=1, keepdims=0)
    if threshold:
        require_two_classes(width)
        scores = graph.op("Sub", scores, np.log([1 - threshold, threshold], dtype=np.float32))
        above = graph.op("Greater", graph.op("Gather", given, 1, axis=1), threshold)
        answer = graph.cast(above, np.int64)
    # A forest's votes often tie, and an SVM's probabilities can contradict its label.
    top = graph.op("Add", graph.op("ReduceMax", scores, [1]), 1e-5)
    return graph.op("Where", graph.op("Gather", np.eye(width, dtype=bool), answer), top, scores)


def in_order(graph: sb.Graph, given: str, scores: str, order: list[int], classes: int) -> Running:
    """The detector of the dataset's classes. `scores` follow from the model's `given` ones."""
    own = [[k for k, mine in enumerate(order) if mine == c] for c in range(classes)]
    padded, most = graph.op("Pad", scores, [0, 0, 0, 1], NEVER), max(map(len, own))
    picks = [[*ks, *[len(order)] * (most - len(ks))] for ks in own]
    merged = graph.op("ReduceMax", graph.op("Gather", padded, picks, axis=1), [2], keepdims=0)
    # A maximum may swallow NaN, which must never pass for an answer.
    spoilt = graph.op("Mul", graph.op("ReduceSum", given, [1]), 0.0)
    return Running(graph.finish(scores=graph.op("Add", merged, spoilt)))
