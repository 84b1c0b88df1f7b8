"""The track's settings and steps."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pydantic import Field, PositiveFloat, PositiveInt, field_validator
from torch import nn

from sage_bench.data.split import Split
from sage_bench.engine.steps import Step
from sage_bench.results import CEILING, UNDEFENDED, WORST
from sage_bench.rows import Rows
from sage_bench.threat import Threat
from sage_bench.tracks import latency
from sage_bench.tracks.track import Finding, Track
from sage_bench.tracks.worst_case.battery import Siege, assault
from sage_bench.tracks.worst_case.ceiling import ceiling
from sage_bench.tracks.worst_case.effort import Effort
from sage_bench.tracks.worst_case.sampling import Sample, sample
from sage_bench.tracks.worst_case.scoring import records

if TYPE_CHECKING:
    from sage_bench.tracks.bench import Bench


class WorstCase(Track, Effort):
    eps: list[PositiveFloat] = Field(default=[0.01, 0.1, 0.2, 0.3], min_length=1, max_length=50)
    """Every system is attacked at these."""
    max_rows: PositiveInt | None = 2000
    """Attack a stratified sample of the test rows, in which rare classes are topped up."""

    @field_validator("eps")
    @classmethod
    def _rising(cls, eps: list[float]) -> list[float]:
        return sorted(set(eps))

    def plan(self, bench: Bench) -> Iterator[tuple[str, Step]]:
        given: Any = {"split": bench.split, "max_rows": self.max_rows, "device": bench.device}
        rows = bench.step("load", "worst-case rows", sample, **given)
        siege = bench.step(
            "attack",
            "battery",
            prepare,
            cost=0.5,
            rows=rows,
            split=bench.split,
            eps=self.eps,
            baseline=bench.defenses[UNDEFENDED],
            replays=[[bench.attacked(a, eps, rows) for a in bench.attacks] for eps in self.eps],
        )
        effort = Effort(**self.model_dump(include=set(Effort.model_fields)))
        for system, detector in bench.systems(self).items():
            given = {"detector": detector, "rows": rows}
            cost = 15 if system in bench.defenses else 130
            yield (
                system,
                bench.step(
                    "evaluate", system, score, cost=cost, siege=siege, effort=effort, **given
                ),
            )
            yield system, bench.step("evaluate", system, latency.of, **given)
        yield CEILING, bench.step("evaluate", CEILING, bound, siege=siege, rows=rows)


def prepare(
    rows: Rows, split: Split, eps: list[float], baseline: nn.Module, replays: list[list[Rows]]
) -> Siege:
    threats = [Threat.of(split.space, epsilon, rows.x.device) for epsilon in eps]
    return Siege.of(rows.x, rows.y, threats, baseline, [[r.x for r in sets] for sets in replays])


def score(detector: nn.Module, rows: Sample, siege: Siege, effort: Effort) -> Finding:
    return Finding(records(assault(detector, siege, effort), rows, effort))


def bound(siege: Siege, rows: Sample) -> Finding:
    """The ceilings of accuracy and of balanced accuracy."""
    y = rows.y.cpu().numpy()
    return Finding(
        [
            {
                "attack": WORST,
                "eps": threat.eps,
                "rows": len(rows),
                "accuracy": ceiling(pairs, rows.weights[y]),
                "balanced_accuracy": ceiling(pairs, 1 / rows.counts[y]),
            }
            for threat, pairs in zip(siege.threats, siege.pairs, strict=True)
        ]
    )
