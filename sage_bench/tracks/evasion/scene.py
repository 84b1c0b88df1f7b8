"""The rows that the track attacks, in raw units, and the search of one system over them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from sage_bench.data.rows import Rows
from sage_bench.data.space import Space
from sage_bench.data.split import Split
from sage_bench.data.table import Labelled
from sage_bench.errors import InputError
from sage_bench.evaluation.sample import Sample
from sage_bench.threats.constraints.compiled import CompiledConstraints
from sage_bench.threats.constraints.feasible import FeasibleSet
from sage_bench.threats.constraints.values import read
from sage_bench.tracks.evasion.judge import Judge
from sage_bench.tracks.evasion.search import Search

DONORS = 4096
BATCH = 2048
"""Rows searched together. They learn from each other."""


@dataclass(frozen=True)
class Scene:
    rules: CompiledConstraints
    space: Space
    benign: int
    rows: Sample
    harmless: Rows
    malicious: Rows
    frame: pd.DataFrame
    """The malicious rows as they were read."""
    kinds: np.ndarray
    """The finest attack class of each."""
    distinct: Tensor
    twin: Tensor
    """Which malicious rows differ from all before them, and each row's twin among those."""
    donors: Tensor
    """The controlled features of some benign training rows, `(controlled, n)`."""

    def judge(self, detector: nn.Module) -> Judge:
        every = self.malicious + self.harmless
        return Judge(detector.eval(), self.benign, every.x[torch.randint(len(every), (512,))])

    def room(self, level: int, index: Tensor) -> FeasibleSet:
        frame = self.frame.iloc[index.numpy()]
        return FeasibleSet.of(self.rules, self.space, frame, self.malicious.x[index], level)


@dataclass(frozen=True)
class Attempts:
    """For each level and distinct row: the best point, `(levels, controlled, n)`, and its stage."""

    points: Tensor
    stages: Tensor
    queries: int


def stage(data: Labelled, split: Split, rows: Sample, required: bool) -> Scene | str:
    """The scene, or else why there is none. That is an error if the track is `required`."""
    rules, benign, table = data.constraints, data.benign, data.table
    if benign is None:
        lack = "it has no benign class to pass as. Name one with `benign`."
    elif rules is None or not rules.controlled:
        lack = "no `constraints` say which of its features a sender controls."
    elif not rules.behind(data.features) & rules.controlled.keys():
        lack = "none of the columns that a sender controls is a feature."
    elif not (bad := rows.y != benign)[: rows.held_out].any():
        lack = "none of its test rows is malicious."
    else:
        malicious = rows[bad]
        frame = table.frame.iloc[malicious.source.cpu().numpy()].reset_index(drop=True)
        kinds = frame[table.attack_type or table.label].astype(object).fillna("unknown").map(str)
        known = [*data.features, *(leaf.args[0] for leaf in rules.leaves)]
        twin = pd.factorize(pd.util.hash_pandas_object(frame[known], index=False))[0]
        first = np.unique(twin, return_index=True)[1]
        normal = split.train.source[split.train.y == benign]
        normal = normal if len(normal) else split.train.source
        given = read(rules, table.frame.iloc[normal[torch.randint(len(normal), (DONORS,))].numpy()])
        return Scene(
            rules=rules,
            space=split.space,
            benign=benign,
            rows=rows,
            harmless=rows[~bad],
            malicious=malicious,
            frame=frame,
            kinds=kinds.to_numpy(),
            distinct=torch.from_numpy(first),
            twin=torch.from_numpy(twin),
            donors=torch.stack([given[name] for name in rules.controlled]).nan_to_num(),
        )
    if required:
        raise InputError(f"the evasion track cannot run: {lack}")
    return lack


def attempt(
    detector: nn.Module, scene: Scene | str, queries: int, earlier: list[Attempts | None]
) -> Attempts | None:
    """Search level by level, each from the one before. `earlier` attempts are tried first."""
    if isinstance(scene, str):
        return None
    judge, levels = scene.judge(detector), len(scene.rules.levels)
    points = torch.empty(levels, len(scene.donors), len(scene.distinct), dtype=torch.float64)
    stages = torch.empty(levels, len(scene.distinct), dtype=torch.long)
    for batch in torch.randperm(len(scene.distinct)).tensor_split(1 + len(scene.distinct) // BATCH):
        search = Search.of(judge, scene.room(0, scene.distinct[batch]))
        for level in range(levels):
            search.room = scene.room(level, scene.distinct[batch])
            tried = search.open
            for other in filter(None, earlier):
                search.offer(other.points[level][:, None, batch], "transfer")
            search.climb(1 + queries // 128)
            search.evolve(queries, scene.donors)
            search.trim(tried[search.merit[tried] > 0])
            points[level][:, batch], stages[level, batch] = search.point, search.stage
    return Attempts(points, stages, judge.queries)
