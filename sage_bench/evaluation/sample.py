"""The rows that a track scores, and how many of a file's flows each of them stands for.

Identical rows stay on one side of a split, so a flood of them is either missing from the test rows
or swamps them. A deployed detector meets it in its true share. Detection and false-alarm rates
therefore score each such block once and weigh it by its size. All other scores use test rows alone.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sage_bench.data.rows import Rows
from sage_bench.data.split import Split
from sage_bench.evaluation import metrics


@dataclass(frozen=True)
class Sample(Rows):
    """The first `held_out` rows were drawn from the split. Each of the rest stands for a block."""

    held_out: int
    flows: np.ndarray
    """How many flows each row stands for."""
    duplicates: np.ndarray
    unscored: np.ndarray
    """How many flows of each class no row stands for."""
    population: np.ndarray
    """How many rows of each class the held-out rows were drawn from."""
    benign: int | None
    clipped: float = 0
    """Once they are attacked: the share whose proposed points lay outside the threat."""

    @classmethod
    def of(
        cls, split: Split, rows: Rows, population: np.ndarray | None = None, blocks: bool = True
    ) -> Sample:
        """`rows`, and the `blocks`. `population` counts each class where `rows` were drawn from."""
        traffic = split.traffic
        y, source = rows.y.cpu().numpy(), rows.source.cpu().numpy()
        classes = np.arange(len(traffic.others))
        counts = np.bincount(y, minlength=len(classes))
        population = counts if population is None else population
        added = traffic.blocks[: None if blocks and split.benign is not None else 0]
        # Blocks skew the split among all attack classes, or within the benign one.
        skewed = np.isin(classes == split.benign, added.y.numpy() == split.benign)
        counted = ~(traffic.in_block[source] & skewed[y])
        drawn = np.bincount(y[counted], minlength=len(classes))
        flows = np.where(skewed, traffic.others, population) / drawn.clip(min=1)
        return cls(
            **vars(rows + added.to(rows.x.device) if len(added) else rows),
            held_out=len(rows),
            flows=np.concatenate([flows[y] * counted, traffic.sizes[: len(added)]]),
            duplicates=traffic.duplicates[np.concatenate([source, added.source.numpy()])],
            unscored=traffic.others * (skewed & (drawn == 0)),
            population=population,
            benign=split.benign,
        )

    @property
    def classes(self) -> int:
        return len(self.population)

    @property
    def counts(self) -> np.ndarray:
        """The held-out rows of each class."""
        return np.bincount(self.y[: self.held_out].cpu().numpy(), minlength=self.classes)

    def confusion(self, answers: np.ndarray) -> np.ndarray:
        """Of the held-out rows. Answers `(draws, n)` give the mean over draws."""
        drawn = np.atleast_2d(answers)[:, : self.held_out]
        matrix = metrics.confusion(self.y[: self.held_out].cpu(), drawn, self.classes)
        return matrix / len(drawn) if len(drawn) > 1 else matrix

    def scores(self, answers: np.ndarray, rates: bool = True) -> dict[str, Any]:
        """The score fields of a record, from answers `(n,)` or `(draws, n)`."""
        matrix = self.confusion(answers)
        fields = metrics.summarise(matrix * self._weights[:, None])
        fields |= {"rows": self.held_out, "confusion": matrix.tolist()}
        return fields | self.rates(answers) if rates else fields

    def weights(self) -> tuple[np.ndarray, np.ndarray]:
        """What each row counts for in accuracy, and in balanced accuracy."""
        y = self.y.cpu().numpy()
        balanced = (np.arange(len(y)) < self.held_out) / self.counts.clip(min=1)[y]
        return balanced * self.population[y], balanced

    @property
    def _weights(self) -> np.ndarray:
        """How many rows of the population one held-out row of each class stands for."""
        return self.population / self.counts.clip(min=1)

    def rates(self, answers: np.ndarray) -> dict[str, Any]:
        """Any attack class counts as a detection, and as an alarm."""
        if self.benign is None:
            return {}
        malicious = self.y.cpu().numpy() != self.benign
        harmless = self.unscored[self.benign]
        return self.rate("detection_rate", answers, malicious, self.unscored.sum() - harmless) | (
            self.rate("false_alarm_rate", answers, ~malicious, harmless)
        )

    def rate(
        self, name: str, answers: np.ndarray, rows: np.ndarray, unscored: float = 0
    ) -> dict[str, Any]:
        """The share of alarms among the flows of the mask `rows`, its 95% interval and its rows.

        Blocks are counted exactly. The other rows are a sample, in which duplicates count once.
        """
        if not len(chosen := np.flatnonzero(rows & (self.flows > 0))):
            return {}
        flows, duplicates = self.flows[chosen], pd.factorize(self.duplicates[chosen])[0]
        alarms = flows * (np.atleast_2d(answers)[:, chosen] != self.benign).mean(0)
        drawn, total = chosen < self.held_out, flows.sum() + unscored
        rate = min(1.0, alarms.sum() / flows.sum())
        ends = (alarms[~drawn].sum() + np.array([0, unscored])) / total
        if share := flows[drawn].sum():
            effective = share**2 / (np.bincount(duplicates[drawn], flows[drawn]) ** 2).sum()  # Kish
            ends += share / total * metrics.interval(alarms[drawn].sum() / share, effective)
        if not drawn.all():  # the sizes of the blocks are a sample too
            ends = rate + np.hypot(ends - rate, metrics.interval(rate, total) - rate) * [-1, 1]
        return {
            name: float(rate),
            f"{name}_interval": ends.clip(0, 1).tolist(),
            f"{name}_distinct": int(duplicates.max() + 1),
        }
