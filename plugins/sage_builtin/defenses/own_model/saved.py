"""What a model's file is, whichever kind it is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.defenses.own_model.inputs import Feed

if TYPE_CHECKING:
    import numpy as np


class Sample(NamedTuple):
    """Rows to try a model on. None of them is a test row."""

    raw: dict[str, np.ndarray]
    y: np.ndarray


class Output(NamedTuple):
    """Values of a graph."""

    scores: str
    """Class scores or probabilities."""
    answer: str | None = None
    """The index of the class that the model itself answers, where it says."""


class Saved(ABC):
    names: list[str] | None
    """Its inputs, where the file names them."""
    width: int | None
    """How many inputs it has."""
    classes: int | None
    labels: list[str] | None = None
    """Its classes, where the file names them."""

    @abstractmethod
    def add(self, feed: Feed, names: list[str], sample: Sample) -> Output:
        """Add the model to the feed's graph. Refuse it unless it answers `sample` as it should."""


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
