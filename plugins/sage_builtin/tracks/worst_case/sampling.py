"""Which test rows are attacked."""

from __future__ import annotations

import numpy as np
import torch

import sage_bench as sb


def sample(split: sb.Split, max_rows: int | None, device: str) -> sb.Sample:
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
    return sb.Sample.of(split, rows.to(device), population)
