"""The routers that several selectors share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

import sage_bench as sb

Router = Callable[[Tensor], Tensor]


def first_copies(x: np.ndarray) -> np.ndarray:
    """For each row, the index of the first that has the same bytes. No row is copied."""
    rows = np.ascontiguousarray(x).view(f"V{x[0].nbytes}")[:, 0]
    order = rows.argsort(kind="stable")
    return order[rows.searchsorted(rows, sorter=order)]


class Fixed(nn.Module):
    """Sends every row to one member."""

    weights: Tensor

    def __init__(self, member: int, members: int):
        super().__init__()
        self.register_buffer("weights", torch.eye(members)[member])
        self.reach = [member]

    def forward(self, x: Tensor) -> Tensor:
        return self.weights.to(x).expand(x.shape[0], -1)


class Classifying(ABC):
    """Sends each row to the member that a classifier names."""

    def __init__(self, labels: Tensor, members: int):
        self.labels = labels.cpu()
        """The member that each of the classifier's answers stands for."""
        self.members, self.reach = members, labels.tolist()

    @abstractmethod
    def classify(self, x: np.ndarray) -> np.ndarray:
        """Each row's index into `labels`."""

    @abstractmethod
    def classify_onnx(self, graph: sb.Graph, x: str) -> str:
        """The same, in a graph."""

    def to_onnx(self, graph: sb.Graph, x: str) -> str:
        weights = np.eye(self.members, dtype=np.float32)[self.labels.numpy()]
        return graph.op("Gather", weights, self.classify_onnx(graph, x))

    def __call__(self, x: Tensor) -> Tensor:
        if not len(x):
            return x.new_zeros(0, self.members)
        rows = x.detach().float().cpu().numpy()
        answers = self._once_each(rows) if len(rows) > 1 else self.classify(rows)
        return nn.functional.one_hot(self.labels[answers], self.members).to(x)

    def _once_each(self, x: np.ndarray) -> np.ndarray:
        """Traffic repeats itself, and finding copies costs far less than classifying them."""
        distinct, back = np.unique(first_copies(x), return_inverse=True)
        return self.classify(x[distinct])[back]


class BestMember(sb.Selector):
    """A selector that learns each row's best member as a class."""

    @abstractmethod
    def learn(self, x: Tensor, classes: Tensor, labels: Tensor, members: int) -> Router:
        """Learn `classes`, which index `labels`: the two or more members that are ever best."""

    def fit(self, x: Tensor, outcomes: sb.Outcomes) -> Router:
        labels, classes = outcomes.best.unique(return_inverse=True)
        if len(labels) == 1:
            return Fixed(int(labels), len(outcomes.members))
        return self.learn(x, classes, labels, len(outcomes.members))
