"""What the defenses that grow trees share."""

import numpy as np
from pydantic import Field

import sage_bench as sb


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
