"""The section of the worst-case track: scores, the bounds around them, and what broke the rows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from sage_bench.report import plots
from sage_bench.report.blocks import Block, Cell, Figure, Heading, Table, Text, listed
from sage_bench.report.scores import Scores, field
from sage_bench.report.stats import Estimate, ordered
from sage_bench.results import CEILING, CLEAN, WORST

if TYPE_CHECKING:
    from matplotlib.axes import Axes

METRIC = "balanced_accuracy"
PROVEN = "certified_balanced_accuracy"
OTHERS = {
    "accuracy": "Accuracy",
    "macro_f1": "Macro-F1",
    "detection_rate": "Detection rate",
    "false_alarm_rate": "False-alarm rate",
}
FLAGS = {
    "constant": "it tells the classes apart no better than one fixed answer, so it has no rank",
    "randomised": "it is scored on fresh draws",
    "zero-gradient": "it gives no gradient, so only the other stages can break it",
    "masked-gradient": "its own gradients miss many rows that other stages break",
}


def section(track: list[Scores]) -> Iterator[Block]:
    yield Heading("The worst-case track")
    yield Text(
        "Each system is attacked itself, and a row counts only if it survives every attack. "
        "A system's true worst case lies between what is proven and what the attacks leave. "
        "No detector can exceed the ceiling on these rows."
    )
    for scores in track:
        systems = [s for s in scores.systems if s != CEILING and s not in scores.variants]
        averages = scores.marked({system: scores.of(system, METRIC, WORST) for system in systems})
        order = sorted(ordered(averages) | averages, key=lambda s: not scores.is_ranked(s))
        yield _ranking(scores, {system: averages[system] for system in order})
        if order:
            yield _curves(scores, order)
            yield _trade(scores, order)
            yield _other_scores(scores, order)
            yield _stages(scores, order)


def _ranking(scores: Scores, averages: dict[str, Estimate | None]) -> Table:
    def row(name: str, system: str, average: Estimate | None) -> list[Cell]:
        each = [scores.of(system, METRIC, WORST, eps) for eps in scores.epsilons]
        return [name, scores.of(system, METRIC, CLEAN), average, *each]

    ceiling = row(f"{CEILING} (reference)", CEILING, scores.of(CEILING, METRIC, WORST))
    rows: list[list[Cell]] = [[ceiling[0], "", *ceiling[2:], "", ""]]
    for system, average in averages.items():
        proven = scores.of(system, PROVEN, WORST)
        rows.append([*row(system, system, average), proven, ", ".join(scores.flags(system))])
    raised = sorted({flag for system in averages for flag in scores.flags(system)} & set(FLAGS))
    return Table(
        f"worst-case {scores.dataset.name}",
        f"Every system (worst-case), on {scores.label}",
        ["System", "Clean", "Average", *(f"eps {e:g}" for e in scores.epsilons), "Proven", "Flags"],
        rows,
        "Scores are balanced accuracy in %. Average and Proven are means over the epsilons. "
        + " ".join(f"Flag {flag}: {FLAGS[flag]}." for flag in raised),
        console=True,
    )


def _curves(scores: Scores, systems: list[str]) -> Figure:
    return Figure(
        f"worst-case curves {scores.dataset.name}",
        f"Proven, attacked and the ceiling, on {scores.label}",
        {system: partial(_draw, scores=scores, system=system) for system in systems},
        "The true worst case lies in the shaded band, or with no proof anywhere below the attacked "
        "line.",
        size=(2.5, 2.0),
        across=4,
    )


def _draw(axes: Axes, scores: Scores, system: str) -> None:
    clean = scores.of(system, METRIC, CLEAN)
    attacked, proven, ceiling = (
        [scores.of(name, metric, WORST, eps) for eps in scores.epsilons]
        for name, metric in [(system, METRIC), (system, PROVEN), (CEILING, METRIC)]
    )
    series = {"attacked": [clean, *attacked], "proven": [None, *proven], CEILING: [None, *ceiling]}
    plots.lines(axes, [0, *scores.epsilons], series, "epsilon", "balanced accuracy, %")
    low, high = ([np.nan if s is None else s.mean for s in side] for side in (proven, attacked))
    axes.fill_between(scores.epsilons, low, high, color=plots.COLOURS[0], alpha=0.15, linewidth=0)
    axes.set_ylim(-3, 103)


def _trade(scores: Scores, systems: list[str]) -> Figure:
    def draw(axes: Axes, eps: float) -> None:
        for index, system in enumerate(systems):
            if clean := scores.of(system, METRIC, CLEAN):
                look = plots.style(system, index) | {"linestyle": "none"}
                plots.line(axes, [clean.mean], [scores.of(system, METRIC, WORST, eps)], **look)
        axes.set(xlabel="clean, %", ylabel="worst case, %")

    return Figure(
        f"worst-case trade {scores.dataset.name}",
        f"The trade between clean and robust balanced accuracy, on {scores.label}",
        {f"eps {eps:g}": partial(draw, eps=eps) for eps in scores.epsilons},
        "Up and to the right is better.",
        size=(2.8, 2.8),
        across=4,
    )


def _other_scores(scores: Scores, systems: list[str]) -> Table:
    return Table(
        f"worst-case scores {scores.dataset.name}",
        f"Other worst-case scores, on {scores.label}",
        ["System", *OTHERS.values()],
        [[system, *(scores.of(system, metric, WORST) for metric in OTHERS)] for system in systems],
        f"In %, averaged over epsilon {listed([f'{eps:g}' for eps in scores.epsilons])}.",
    )


def _stages(scores: Scores, systems: list[str]) -> Table:
    eps = max(scores.epsilons, default=0)
    found = [r for r in scores.records if (r.attack, r.eps) == (WORST, eps) and field(r, "broken")]
    longest_first = sorted((field(record, "broken") for record in found), key=len, reverse=True)
    stages = list(dict.fromkeys(stage for broken in longest_first for stage in broken))

    def total(system: str, stage: str) -> Cell:
        counts = [field(r, "broken").get(stage) for r in found if r.system == system]
        ran = [count for count in counts if count is not None]
        return round(sum(ran) / len(counts)) if ran else ""

    return Table(
        f"worst-case stages {scores.dataset.name}",
        f"Rows that each stage broke at epsilon {eps:g}, on {scores.label}",
        ["System", *stages],
        [[system, *(total(system, stage) for stage in stages)] for system in systems],
        "A stage sees only the rows that the earlier ones left standing, and a blank one did not "
        "apply. Counts are means over seeds.",
    )
