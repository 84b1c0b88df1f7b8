"""Small made-up problems on which a method is checked, and what comes of running it there."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from sage_bench.contracts import Defense, Method, Model
from sage_bench.data.rows import Rows
from sage_bench.data.split import Split, split
from sage_bench.data.table import Labelled, Table, label
from sage_bench.engine.job import isolated
from sage_bench.evaluation import selection, stages
from sage_bench.models.training import Task
from sage_bench.threats.constraints.declaration import Constraints, Control
from sage_bench.threats.sender.declaration import LEVELS
from sage_bench.threats.threat import Threat

MODEL = Model(hidden=[16, 12], epochs=4, batch_size=64, learning_rate=0.01)
EPS = 0.3
ROWS = 600


def blob_table(classes: int, rows: int) -> Labelled:
    """Overlapping classes in eight real numbers, a count and a category."""
    random = np.random.default_rng(0)
    y = random.integers(classes, size=rows)
    numbers = random.normal(size=(classes, 8))[y] + random.normal(size=(rows, 8))
    frame = pd.DataFrame(numbers, columns=[f"n{i}" for i in range(8)]).assign(
        count=random.poisson(20 + 5 * y),
        proto=random.choice(["tcp", "udp", "icmp"], rows),
        label=[f"c{k}" for k in y],
    )
    return label(Table(frame, "label", benign="c0"))


def blobs(classes: int, rows: int) -> Split:
    with isolated(0):
        return split(blob_table(classes, rows))


@dataclass(frozen=True)
class Problem:
    table: Labelled
    split: Split
    baseline: nn.Module
    examples: selection.SelectorRows

    @property
    def rows(self) -> Rows:
        return self.split.test

    @property
    def threat(self) -> Threat:
        return stages.ThreatSettings().threat(self.split, EPS, self.rows.x.device)

    def task(self) -> Task:
        """Its constraints have the usual levels, for a defense that trains against one."""
        data, moves = self.split, {"n0": Control(budget=[0, 0.2, 0.5])}
        given = data.train, data.validation, data.classes, data.benign, data.space
        stated = Constraints(levels=list(LEVELS), controlled=moves)
        return Task(*given, MODEL, self.baseline, constraints=stated)


def problem(classes: int = 3) -> Problem:
    """A private copy of the problem with this many classes."""
    return copy.deepcopy(_problem(classes))


@cache
def _problem(classes: int) -> Problem:
    table, data = blob_table(classes, ROWS), blobs(classes, ROWS)
    with isolated(0):
        baseline = stages.train(data, MODEL, "cpu")
        hurried = MODEL.model_copy(update={"epochs": 1})
        members = {name: stages.train(data, hurried, "cpu") for name in ("a", "b", "c")}
        rows = data.selection + data.validation
        box = Threat.of(data.space, EPS).box(rows.x)
        sets = [Rows(box.sample(), rows.y, rows.source) for _ in range(2)]
        examples = selection.tabulate(
            sets, rows, members, baseline, data, EPS, stages.ThreatSettings(), False
        )
    return Problem(table, data, baseline, examples)


@dataclass
class Trial:
    """One method under check. Each use gets a new instance and seeded generators."""

    method: Method
    folder: Path

    def call(self, name: str, *arguments: Any, seed: int = 0) -> Any:
        with isolated(seed):
            return getattr(self.method.model_copy(deep=True), name)(*arguments)

    def fit(self, on: Problem) -> Callable[[Tensor], Tensor]:
        """A defense's detector, a model's trained net, or a selector's router."""
        if isinstance(self.method, Model):
            hurried = MODEL.model_dump(include={"epochs", "batch_size"})
            with isolated(0):
                return stages.train(on.split, self.method.model_copy(update=hurried), "cpu")
        if isinstance(self.method, Defense) and self.method.raw:
            with isolated(0):
                defense = self.method.model_copy(deep=True)
                return stages.adopt(defense, on.table, on.split, MODEL, "cpu")
        examples = on.examples
        arguments = (on.task(),) if self.is_defense else (examples.x, examples.outcomes)
        fitted: Callable[[Tensor], Tensor] = self.call("fit", *arguments)
        return fitted.eval() if isinstance(fitted, nn.Module) else fitted

    @property
    def is_defense(self) -> bool:
        return isinstance(self.method, Defense | Model)

    @cached_property
    def fitted(self) -> Callable[[Tensor], Tensor]:
        """The fit on the standard problem, which several checks share."""
        return self.fit(problem())


def answer(fitted: Callable[[Tensor], Tensor], x: Tensor, seed: int = 0) -> Tensor:
    with isolated(seed), torch.no_grad():
        return torch.as_tensor(fitted(x.clone()))


class CheckError(AssertionError):
    """A method does not keep its contract. The message says what to change."""


def expect(holds: Any, advice: str) -> None:
    if not holds:
        raise CheckError(advice)
