"""What every track is: settings from the suite, and a plan of steps that measure systems."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd
from pydantic import PositiveInt

from sage_bench.engine.steps import Step
from sage_bench.settings import Settings

if TYPE_CHECKING:
    from sage_bench.engine.builder import StepBuilder


@dataclass
class Finding:
    """What one step learnt about one system. The run adds dataset, seed, track and system."""

    records: list[dict[str, Any]] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """Rows for CSV files in the run's folder, by file name."""


class Track(Settings):
    max_rows: PositiveInt | None = None
    """Score on a stratified sample of the test rows."""
    selectors: list[str] | None = None
    """Which of the suite's selectors to score; all by default. Every defense is scored."""

    @abstractmethod
    def plan(self, builder: StepBuilder) -> Iterator[tuple[str, Step]]:
        """Pairs of a system's name and a step whose result is a `Finding` about it."""
