"""The step functions that all tracks share: load, sample, train and attack."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from sage_bench.contracts import Attack, Dataset, Defense, Model
from sage_bench.data.rows import Rows
from sage_bench.data.split import SHARES, Split, stratified_sample
from sage_bench.data.table import Labelled, Table, label
from sage_bench.errors import MethodError, citing
from sage_bench.evaluation.attack import hold, propose
from sage_bench.evaluation.sample import Sample
from sage_bench.models import detectors
from sage_bench.models.raw import Decoded
from sage_bench.models.training import Task
from sage_bench.settings import Settings
from sage_bench.threats import valid
from sage_bench.threats.threat import Norm, Threat


class ThreatSettings(Settings):
    """How far a replayed attack may go, besides its epsilon."""

    norm: Norm = "linf"
    """How epsilon is measured."""
    categories_move: bool = False
    """One-hot columns move as numbers do, also in the attacks that defenses train on."""
    range_limits: bool = True
    """Values stay within their training range."""
    bound_minimal: bool = True
    """Epsilon also binds the attacks that look for the smallest change."""

    def threat(self, split: Split, eps: float, device: torch.device) -> Threat:
        held = replace(
            Threat.of(split.space, eps, device), train=split.train, constraints=split.constraints
        )
        held = replace(held, norm=self.norm)
        if self.categories_move:
            held = held.with_categories()
        if not self.range_limits:
            held = held.without_range()
        return held


def load(dataset: Dataset, folder: str) -> Labelled:
    table = dataset.load(Path(folder))
    if not isinstance(table, Table):
        raise MethodError(f"{type(dataset).__name__}.load must give an sb.Table.")
    return valid.constrained(label(table))


def describe_table(data: Labelled) -> dict[str, Any]:
    content = hashlib.sha256(data.y.astype(np.int64).tobytes())
    for name in data.features:
        column = data.table.frame[name]
        if pd.api.types.is_numeric_dtype(column):
            column = column.astype(np.float64)
        content.update(pd.util.hash_pandas_object(column, index=False).to_numpy().tobytes())
    return data.describe() | {"digest": content.hexdigest()} | valid.describe(data)


def describe_split(split: Split) -> dict[str, Any]:
    parts = {name: getattr(split, name).source.numpy() for name in SHARES}
    return {
        "rows": {name: len(source) for name, source in parts.items()},
        "overlap": split.overlap,
        "distinct": split.distinct,
        "untested": [name for k, name in enumerate(split.classes) if k not in split.test.y],
        "digest": hashlib.sha256(b"|".join(p.tobytes() for p in parts.values())).hexdigest(),
    }


def sample(split: Split, parts: list[str], max_rows: int | None, device: str) -> Sample:
    first, *others = (getattr(split, name) for name in parts)
    rows: Rows = sum(others, first)
    rows = rows[torch.from_numpy(stratified_sample(rows.y.numpy(), max_rows))].to(device)
    return Sample.of(split, rows, blocks=parts == ["test"])


def train(
    split: Split,
    model: Model,
    device: str,
    defense: Defense | None = None,
    baseline: nn.Module | None = None,
    categories_move: bool = False,
    table: Callable[[], Labelled] | None = None,
) -> nn.Module:
    """Train a defense, or without one the undefended net, and check that it is a detector.

    `table` is called only if the defense asks for a level.
    """
    probe = split.validation[:256].to(device).x
    training, validation = (
        Rows(rows.x.to(device), rows.y.to(device), rows.source.to(device))
        for rows in (split.train, split.validation)
    )
    classes = list(split.classes)
    task = Task(
        training, validation, classes, split.benign, split.space, model, baseline, categories_move
    )
    task.constraints, task.read = split.constraints, table and _reader(table, split)
    detector = task.baseline if defense is None else defense.fit(task)
    if not isinstance(detector, nn.Module):
        raise MethodError(f"{type(defense).__name__}.fit must give a torch module.")
    detector.to(device).eval()
    if (width := detectors.scores(detector, probe).shape[1]) != len(split.classes):
        raise MethodError(f"The detector gives {width} scores for {len(split.classes)} classes.")
    return detector


def _reader(table: Callable[[], Labelled], split: Split) -> Callable[[], valid.RawRows]:
    parts = [split.train.source, split.validation.source]
    return lambda: valid.RawRows.of(table(), torch.cat(parts).numpy())


def check_levels(data: Labelled, defense: str, names: list[str]) -> None:
    with citing(f"defense {defense}"):
        for name in names:
            valid.level_index(name, valid.levels(data))


def adopt(defense: Defense, data: Labelled, split: Split, model: Model, device: str) -> nn.Module:
    """Load a detector of raw rows, and hand it the rows that it is scored on as they were read."""
    task = Task(split.train, split.validation, split.classes, split.benign, split.space, model)
    known = torch.cat([split.train.source, split.validation.source]).numpy()
    task.merged, task.frame = data.table.merged, data.table.frame.iloc[known].set_axis(known)
    task.constraints, task.read = split.constraints, _reader(lambda: data, split)
    held = torch.cat([split.selection.source, split.test.source]).numpy()
    return Decoded(defense.fit(task), split.space, data.table.frame.iloc[held]).eval()


def attack(
    method: Attack,
    detector: nn.Module,
    rows: Sample,
    split: Split,
    eps: float,
    settings: ThreatSettings,
) -> Sample:
    reach = math.inf if method.minimal and not settings.bound_minimal else eps
    threat = settings.threat(split, reach, rows.x.device)
    x = hold(method, proposed := propose(method, detector, rows.x, rows.y, threat), rows.x, threat)
    clipped = torch.cdist(proposed[:, None], x[:, None], p=math.inf) > eps / 100
    return replace(rows, x=x, clipped=clipped.double().mean().item())
