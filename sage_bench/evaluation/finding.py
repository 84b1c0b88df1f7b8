"""What a track's step gives."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from sage_bench.evaluation.sample import Sample


@dataclass(frozen=True)
class Attacked:
    """The test rows behind one record. Of their cells, only the columns that changed are kept."""

    condition: dict[str, Any]
    """The record's `attack`, `eps` and any `budget`."""
    source: Tensor
    y: Tensor
    answer: Tensor
    columns: Tensor
    values: Tensor

    @classmethod
    def of(cls, record: dict[str, Any], clean: Sample, x: Tensor, answers: Any) -> Attacked:
        """`answers` are `(n,)`, or `(draws, n)`, of which the first is kept."""
        condition = {key: record.get(key) for key in ("attack", "eps", "budget")}
        rows, x = clean[: clean.held_out], x[: clean.held_out]
        columns = (x != rows.x).any(0).nonzero()[:, 0]
        answer = torch.atleast_2d(torch.as_tensor(answers))[0, : len(rows)].to(torch.int16)
        return cls(
            condition, *(t.cpu() for t in (rows.source, rows.y, answer, columns, x[:, columns]))
        )


@dataclass
class Finding:
    """What one step learnt about one system. The run adds dataset, seed, track and system."""

    records: list[dict[str, Any]] = field(default_factory=list)
    """Each has `attack`, `eps`, `rows` and scores."""
    details: dict[str, Any] = field(default_factory=dict)
    """The sentences in `notes` are printed in the report."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """Rows for CSV files in the run's folder, by file name."""
    attacked: list[Attacked] = field(default_factory=list)
    """For `sb.evaluate`."""
