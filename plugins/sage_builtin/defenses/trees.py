"""What the detectors made of trees share."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

import sage_bench as sb


class Trees(nn.Module, ABC):
    """A detector that answers on the CPU and has no gradient."""

    @abstractmethod
    def answer(self, x: np.ndarray) -> np.ndarray:
        """Class scores for contiguous float32 rows."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.from_numpy(self.answer(x.detach().float().cpu().contiguous().numpy())).to(x)


class Grown(sb.Defense):
    """A defense that grows trees on the clean training rows."""

    balance: float | None = Field(default=None, ge=0, le=1)
    """How far rare classes are weighted up, from 0 to 1, in place of the suite's."""

    def weighted(self, task: sb.Task, rows: sb.Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows, their classes and their weights, which average 1."""
        balance = task.model.balance if self.balance is None else self.balance
        y = rows.y.cpu().numpy()
        weights = np.bincount(y)[y] ** -float(balance)
        return rows.x.cpu().numpy(), y, weights / weights.mean()
