"""The track's settings and steps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from pydantic import Field, PositiveFloat, PositiveInt, field_validator
from torch import nn

import sage_bench as sb
from sage_builtin.tracks.replays import idle
from sage_builtin.tracks.worst_case.battery import VERSION, Battery
from sage_builtin.tracks.worst_case.sampling import sample
from sage_builtin.tracks.worst_case.scoring import finding, with_evasions

KNOWN_ROWS = 20_000
"""The most training rows that attacks are shown."""


class WorstCase(sb.SearchTrack, Battery):
    """Each system is attacked itself, and a row counts only if it survives every attack."""

    eps: list[PositiveFloat] = Field(default=[0.01, 0.1, 0.2, 0.3], min_length=1, max_length=50)
    """Every system is attacked at these."""
    norm: sb.Norm = "linf"
    """How epsilon is measured."""
    max_rows: PositiveInt | None = 2000
    """Attack a stratified sample of the test rows, in which rare classes are topped up."""

    @field_validator("eps")
    @classmethod
    def _rising(cls, eps: list[float]) -> list[float]:
        return sorted(set(eps))

    def plan(self, steps: sb.StepBuilder) -> Iterator[tuple[str, sb.Step]]:
        given: Any = {"split": steps.split, "max_rows": self.max_rows, "device": steps.device}
        rows = steps.step("load", "worst-case rows", sample, seed=["sample"], **given)
        settings = sb.ThreatSettings(norm=self.norm)
        replays = {
            attack.name: [steps.attacked(attack, eps, rows, settings) for eps in self.eps]
            for attack in steps.attacks
        }
        given = {"rows": rows, "split": steps.split, "eps": self.eps, "settings": settings}
        given |= {"baseline": steps.defenses[sb.UNDEFENDED], "replays": list(replays.values())}
        problem = steps.step("attack", "battery", prepare, seed=["prepare"], cost=0.5, **given)
        battery = Battery(**self.model_dump(include=Battery.model_fields.keys() - {"battery"}))
        added = {entry.name: steps.call(entry) for entry in steps.added_attacks}
        given = {"rows": rows, "problem": problem, "battery": battery, "added": added}
        for system, detector in steps.systems.items():
            given |= {"detector": detector, "cost": 15 if system in steps.defenses else 130}
            yield system, steps.step("evaluate", system, score, seed=["score"], **given)
            yield system, steps.latency(system, [detector], rows)
        yield sb.CEILING, steps.step("evaluate", sb.CEILING, bound, problem=problem, rows=rows)
        given = {"rows": rows, "eps": self.eps, "replays": replays, "version": self.battery}
        yield sb.UNDEFENDED, steps.step("evaluate", "notes", notes, **given)


def prepare(
    rows: sb.Rows,
    split: sb.Split,
    eps: list[float],
    baseline: nn.Module,
    replays: list[list[sb.Rows]],
    settings: sb.ThreatSettings | None = None,
) -> sb.Problem:
    """`replays` has each attack's rows at each epsilon."""
    known = split.train[:: 1 + len(split.train) // KNOWN_ROWS].to("cpu")
    threat = (settings or sb.ThreatSettings()).threat(split, 0, rows.x.device)
    threats = [replace(threat, eps=epsilon, train=known) for epsilon in eps]
    return problem_of(rows.x, rows.y, threats, baseline, [[r.x for r in own] for own in replays])


def problem_of(
    x: torch.Tensor,
    y: torch.Tensor,
    threats: list[sb.Threat],
    baseline: nn.Module,
    replays: list[list[torch.Tensor]] | None = None,
) -> sb.Problem:
    """The track adds a replayed attack of its own to any that are given."""
    own = [sb.ascend(baseline, x, sb.margin(y), threat, 20, threat.eps / 8) for threat in threats]
    problem = sb.Problem(x, y, threats, baseline, list(zip(own, *replays or (), strict=True)))
    assert problem.collisions  # found once here, and kept for every system
    return problem


def run_battery(
    detector: nn.Module, problem: sb.Problem, battery: Battery, added: Any = None
) -> sb.Search:
    return sb.run_search(
        detector, problem, partial(battery.stages, added=added or {}), battery.draws
    )


def score(
    detector: nn.Module, rows: sb.Sample, problem: sb.Problem, battery: Battery, added: Any = None
) -> sb.Finding:
    search = run_battery(detector, problem, battery, added)
    found = finding(search, rows, battery)
    # A row that is taken for another attack is wrong, but still detected.
    if rows.classes > 2 and "detection_rate" in found.records[0]:
        threats = [replace(threat, target=rows.benign) for threat in problem.threats]
        replays = [[own, *sets] for own, sets in zip(search.points, problem.replays, strict=True)]
        onward = replace(problem, threats=threats, replays=replays, settled=search.spared)
        with_evasions(found, run_battery(detector, onward, battery, added), rows)
    return found


def notes(
    rows: sb.Rows, eps: list[float], replays: dict[str, list[sb.Rows]], version: int
) -> sb.Finding:
    faults = {name: idle(rows, eps, sets) for name, sets in replays.items()}
    said = [f"{name} {fault}, so it adds nothing there." for name, fault in faults.items() if fault]
    if version != VERSION:
        said.append(f"the suite asks for battery {version}, but battery {VERSION} ran.")
    return sb.Finding(details={"notes": said} if said else {})


def bound(problem: sb.Problem, rows: sb.Sample) -> sb.Finding:
    """The ceilings of accuracy and of balanced accuracy."""
    plain, balanced = rows.weights()
    return sb.Finding(
        [
            {
                "attack": sb.WORST,
                "eps": threat.eps,
                "rows": rows.held_out,
                "accuracy": sb.ceiling(pairs, plain),
                "balanced_accuracy": sb.ceiling(pairs, balanced),
            }
            for threat, pairs in zip(problem.threats, problem.collisions, strict=True)
        ]
    )
