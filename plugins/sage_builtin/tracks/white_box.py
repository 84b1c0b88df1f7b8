from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pydantic import Field, PositiveFloat, PositiveInt
from torch import nn

import sage_bench as sb


class WhiteBox(sb.SearchTrack):
    """Each attack is aimed at each system itself, and scored on its own."""

    title = "Attacks against defenses, white-box"

    eps: list[PositiveFloat] = Field(default=[0.1], min_length=1, max_length=50)
    """Every attack runs at these."""
    norm: sb.Norm = "linf"
    """How epsilon is measured."""
    max_rows: PositiveInt | None = 2000
    """Attack a stratified sample of the test rows."""

    def plan(self, steps: sb.StepBuilder) -> Iterator[tuple[str, sb.Step]]:
        given: Any = {"rows": steps.rows(max_rows=self.max_rows), "split": steps.split}
        given |= {"eps": sorted(set(self.eps)), "settings": sb.ThreatSettings(norm=self.norm)}
        for system, detector in steps.systems.items():
            given["detector"] = detector
            yield system, steps.step("evaluate", system, score, seed=["white-box"], **given)
            for entry in steps.added_attacks or steps.attacks:
                own: Any = {"seed": ["white-box", entry.method.name], "cost": 15}
                own |= {"attack": entry.name, "method": steps.call(entry)}
                yield system, steps.step("evaluate", system, score, **given, **own)


def score(
    detector: nn.Module,
    rows: sb.Sample,
    split: sb.Split,
    eps: list[float],
    settings: sb.ThreatSettings,
    attack: str = sb.CLEAN,
    method: sb.Attack | None = None,
) -> sb.Finding:
    """One attack's records or, with none, the clean one."""
    epsilons = eps if method else [0.0]
    problem = sb.Problem(
        rows.x, rows.y, [settings.threat(split, e, rows.x.device) for e in epsilons]
    )
    search = sb.run_search(detector, problem, lambda _: [(attack, method)] if method else [])
    found = sb.Finding()
    for epsilon, points in zip(epsilons, search.points, strict=True):
        answers = search.system.answers(points).cpu().numpy()
        found.records.append(record := {"attack": attack, "eps": epsilon} | rows.scores(answers))
        found.attacked.append(sb.Attacked.of(record, rows, points, answers))
    return found
