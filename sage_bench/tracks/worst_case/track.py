"""The track's settings and steps."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, field_validator
from torch import nn

from sage_bench.data.rows import Rows
from sage_bench.data.split import Split
from sage_bench.engine.steps import Step
from sage_bench.evaluation import latency, stages
from sage_bench.evaluation.sample import Sample
from sage_bench.evaluation.track import Finding, Track
from sage_bench.results import CEILING, UNDEFENDED, WORST
from sage_bench.threats.threat import Threat
from sage_bench.tracks.worst_case.battery import Siege, assault, evade
from sage_bench.tracks.worst_case.ceiling import ceiling
from sage_bench.tracks.worst_case.effort import Effort
from sage_bench.tracks.worst_case.sampling import sample
from sage_bench.tracks.worst_case.scoring import records, with_evasions

if TYPE_CHECKING:
    from sage_bench.engine.builder import StepBuilder


class WorstCase(Track, Effort):
    eps: list[PositiveFloat] = Field(default=[0.01, 0.1, 0.2, 0.3], min_length=1, max_length=50)
    """Every system is attacked at these."""
    max_rows: PositiveInt | None = 2000
    """Attack a stratified sample of the test rows, in which rare classes are topped up."""

    @field_validator("eps")
    @classmethod
    def _rising(cls, eps: list[float]) -> list[float]:
        return sorted(set(eps))

    def plan(self, builder: StepBuilder) -> Iterator[tuple[str, Step]]:
        given: Any = {"split": builder.split, "max_rows": self.max_rows, "device": builder.device}
        rows = builder.step("load", "worst-case rows", sample, seed=["sample"], **given)
        replays = {
            a.name: [builder.attacked(a, eps, rows) for eps in self.eps] for a in builder.attacks
        }
        siege = builder.step(
            "attack",
            "battery",
            prepare,
            seed=["prepare"],
            cost=0.5,
            rows=rows,
            split=builder.split,
            eps=self.eps,
            baseline=builder.defenses[UNDEFENDED],
            replays=[[sets[level] for sets in replays.values()] for level in range(len(self.eps))],
        )
        effort = Effort(**self.model_dump(include=set(Effort.model_fields)))
        for system, detector in builder.systems(self).items():
            given = {"detector": detector, "rows": rows}
            cost = 15 if system in builder.defenses else 130
            yield (
                system,
                builder.step(
                    "evaluate",
                    system,
                    score,
                    seed=["score"],
                    cost=cost,
                    siege=siege,
                    effort=effort,
                    **given,
                ),
            )
            yield system, builder.step("evaluate", system, latency.of, **given)
        yield CEILING, builder.step("evaluate", CEILING, bound, siege=siege, rows=rows)
        given = {"rows": rows, "eps": self.eps, "replays": replays}
        yield UNDEFENDED, builder.step("evaluate", "idle attacks", idle_attacks, **given)


def prepare(
    rows: Rows, split: Split, eps: list[float], baseline: nn.Module, replays: list[list[Rows]]
) -> Siege:
    threats = [Threat.of(split.space, epsilon, rows.x.device) for epsilon in eps]
    return Siege.of(rows.x, rows.y, threats, baseline, [[r.x for r in sets] for sets in replays])


def score(detector: nn.Module, rows: Sample, siege: Siege, effort: Effort) -> Finding:
    verdict = assault(detector, siege, effort)
    found = records(verdict, rows, effort)
    # A row that is taken for another attack is wrong, but still detected.
    if rows.classes > 2 and rows.benign is not None and "detection_rate" in found[0]:
        with_evasions(found, evade(verdict, siege, effort, rows.benign), rows)
    return Finding(found)


def idle_attacks(rows: Rows, eps: list[float], replays: dict[str, list[Rows]]) -> Finding:
    faults = {name: stages.idle(rows, eps, sets) for name, sets in replays.items()}
    notes = [
        f"{name} {fault}, so it adds nothing there." for name, fault in faults.items() if fault
    ]
    return Finding(details={"notes": notes} if notes else {})


def bound(siege: Siege, rows: Sample) -> Finding:
    """The ceilings of accuracy and of balanced accuracy."""
    y = rows.y.cpu().numpy()
    equal = (np.arange(len(y)) < rows.held_out) / rows.counts.clip(min=1)[y]
    return Finding(
        [
            {
                "attack": WORST,
                "eps": threat.eps,
                "rows": rows.held_out,
                "accuracy": ceiling(pairs, equal * rows.population[y]),
                "balanced_accuracy": ceiling(pairs, equal),
            }
            for threat, pairs in zip(siege.threats, siege.pairs, strict=True)
        ]
    )
