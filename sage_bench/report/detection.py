"""Figures of detection against the sender's budget, and against false alarms."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sage_bench.report import plots
from sage_bench.report.blocks import Block, Figure, plain
from sage_bench.report.scores import DETECTION, PROVEN, Scores, every_system, field
from sage_bench.results import CLEAN, UNDEFENDED, WORST

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_SYSTEMS = 7


def figures(scores: Scores, ranked: list[str]) -> Iterator[Block]:
    if scores.is_withheld(DETECTION):
        return
    best = [system for system in ranked if system != UNDEFENDED][: MOST_SYSTEMS - 1]
    systems, names = [*best, *[UNDEFENDED] * (UNDEFENDED in ranked)], every_system(scores.results)
    some = f" The {len(best)} best systems and the undefended net." * (len(ranked) > len(systems))
    target: float = scores.settings.get("false_alarms", 0)
    proofs = any(scores.of(system, PROVEN, WORST) for system in systems)

    def by_budget(axes: Axes, metric: str) -> None:
        for system in systems:
            rates = [scores.of(system, metric, WORST, budget=level) for level in scores.budgets]
            if any(rates):
                rates.insert(0, scores.of(system, DETECTION, CLEAN))
                plots.line(axes, range(len(rates)), rates, **plots.style(system, names))
        axes.set_xticks(range(len(scores.budgets) + 1), ["unchanged", *map(plain, scores.budgets)])
        axes.set(ylim=(-2, 102), ylabel="detection rate (%)")

    panels = {"attacked": DETECTION} | ({"proven": PROVEN} if proofs else {})
    yield Figure(
        f"evasion budgets {scores.dataset.name}",
        f"Detection against the sender's budget, on {scores.label}",
        {title: partial(by_budget, metric=metric) for title, metric in panels.items()},
        f"The truth lies between the proven and the attacked rate.{some}",
    )

    def by_alarms(axes: Axes, kind: str) -> None:
        for system in systems:
            curves: list[Any] = [
                field(scores.details.get((system, s)), "curve") for s in scores.seeds
            ]
            if all(curves):
                x, y = (
                    100 * np.array([c[key] for c in curves], float).mean(0)
                    for key in ("false_alarms", kind)
                )
                if not np.isnan(y).all():
                    axes.plot(x, y, **plots.style(system, names))
        axes.axvline(100 * target, color="#999999", linewidth=0.8, linestyle=":", zorder=0)
        axes.set_xscale("symlog", linthresh=10 * target, linscale=0.3)
        ticks = [100 * target * times for times in (0, 0.1, 1, 10)]
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set(xlim=(-2 * target, None), ylim=(-2, 102))
        axes.set(xlabel="false alarms (%)", ylabel="detection rate (%)")

    if target:
        level = scores.main_budget
        panels = {"unchanged": "clean", f"attacked, {level}": "attacked"}
        panels |= {f"proven, {level}": "proven"} if proofs else {}
        yield Figure(
            f"evasion false alarms {scores.dataset.name}",
            f"Detection against false alarms, on {scores.label}",
            {title: partial(by_alarms, kind=kind) for title, kind in panels.items()},
            "The dotted line is the target. The search stops once a row passes there, so the "
            f"attacked curves end at it.{some}",
            size=(3.4, 3),
            across=3,
        )
