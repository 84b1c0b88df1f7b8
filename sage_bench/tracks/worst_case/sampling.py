"""Which test rows are attacked, and how much each of them counts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from sage_bench.data.split import Split
from sage_bench.rows import Rows


@dataclass(frozen=True)
class Sample(Rows):
    population: np.ndarray
    """How many test rows each class has, sampled or not."""
    benign: int | None

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.y.cpu().numpy(), minlength=len(self.population))

    @property
    def weights(self) -> np.ndarray:
        """How many test rows one sampled row of each class stands for."""
        return self.population / self.counts.clip(min=1)

    def accuracies(self, right: np.ndarray) -> tuple[float, float]:
        """Accuracy and balanced accuracy, from how many sampled rows of each class are right."""
        present = self.counts > 0
        recall = right[present] / self.counts[present]
        return float(np.average(recall, weights=self.population[present])), float(recall.mean())


def sample(split: Split, max_rows: int | None, device: str) -> Sample:
    """A stratified sample in which half of the rows are first shared equally among the classes.

    Balanced accuracy is only as exact as the recall of the rarest class.
    """
    y = split.test.y.numpy()
    population = np.bincount(y, minlength=len(split.classes))
    present = int(np.count_nonzero(population))
    size = max(max_rows or len(y), present)
    order = np.random.permutation(len(y))
    order = order[y[order].argsort(kind="stable")]
    # A row's place within its shuffled class sets its turn: 0 for the equal share, then by size.
    place = np.arange(len(y)) - (population.cumsum() - population)[y[order]]
    turn = np.where(place < max(size // (2 * present), 1), 0, place / population[y[order]])
    rows = split.test[torch.from_numpy(np.sort(order[turn.argsort(kind="stable")[:size]]))]
    return Sample(**vars(rows.to(device)), population=population, benign=split.benign)
