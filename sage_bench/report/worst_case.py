"""The section of the worst-case track: scores, the bounds around them, and what broke the rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from sage_bench.report import caveats, plots, trade
from sage_bench.report.blocks import Block, Cell, Figure, Heading, Table, Text, listed
from sage_bench.report.scores import RANKING, Scores, every_system, field, row_name
from sage_bench.report.stats import Estimate
from sage_bench.results import CEILING, CLEAN, WORST

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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
        "No deterministic detector can exceed the ceiling on these rows."
    )
    for scores in track:
        averages = scores.ranking(RANKING)
        yield _ranking(scores, averages)
        if order := [system for system in averages if system != CEILING]:
            yield _curves(scores, order)
            yield from _trade(scores, order)
            yield _other_scores(scores, order)
            yield _stages(scores, order)


def explained(flags: Iterable[str]) -> str:
    """A sentence for each of the battery's flags among these, to follow a table's note."""
    return "".join(f" Flag {flag}: {FLAGS[flag]}." for flag in sorted(FLAGS.keys() & flags))


def _ranking(scores: Scores, averages: dict[str, Estimate | None]) -> Table:
    def row(system: str, average: Estimate | None) -> list[Cell]:
        own = scores.of(system, RANKING, CLEAN), scores.of(system, PROVEN)
        clean, proven = ("", "") if system == CEILING else own
        each = scores.by_eps(system, RANKING)
        return [row_name(system), clean, average, *each, proven, ", ".join(scores.flags(system))]

    return Table(
        f"worst-case {scores.dataset.name}",
        f"Every system (worst-case), on {scores.label}",
        ["System", "Clean", "Average", *scores.eps_titles, "Proven", "Flags"],
        [row(*ranked) for ranked in averages.items()],
        "Scores are balanced accuracy in %. Average and Proven are means over the epsilons."
        + explained(flag for system in averages for flag in scores.flags(system)),
        console=True,
        spare=[*scores.eps_titles, "Proven", "Clean"],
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
    attacked, proven = scores.by_eps(system, RANKING), scores.by_eps(system, PROVEN)
    series = {
        "attacked": [scores.of(system, RANKING, CLEAN), *attacked],
        "proven": [None, *proven],
        CEILING: [None, *scores.by_eps(CEILING, RANKING)],
    }
    for name, line in series.items():
        plots.line(axes, [0, *scores.epsilons], line, **plots.style(name, list(series)))
    low, high = ([np.nan if s is None else s.mean for s in side] for side in (proven, attacked))
    axes.fill_between(scores.epsilons, low, high, color=plots.COLOURS[0], alpha=0.15, linewidth=0)
    axes.set(xlabel="epsilon", ylabel="balanced accuracy, %", ylim=(-3, 103))


def _trade(scores: Scores, systems: list[str]) -> Iterator[Figure]:
    if layout := trade.layout(scores, systems):
        draw = partial(plots.scatter, layout=layout, names=every_system(scores.results))
        yield Figure(
            f"worst-case trade {scores.dataset.name}",
            f"The trade between clean and robust balanced accuracy, on {scores.label}",
            {scores.label: draw},
            "Up and to the right is better. The worst case is the mean over the epsilons.",
            size=(trade.WIDTH / 100, trade.HEIGHT / 100),
        )


def _other_scores(scores: Scores, systems: list[str]) -> Table:
    return Table(
        f"worst-case scores {scores.dataset.name}",
        f"Other worst-case scores, on {scores.label}",
        ["System", *OTHERS.values()],
        [[system, *(caveats.cell(scores, system, m) for m in OTHERS)] for system in systems],
        f"In %, averaged over epsilon {listed([f'{eps:g}' for eps in scores.epsilons])}. An "
        f"attack is detected unless it passes as benign. {caveats.counts(scores, OTHERS)}".strip(),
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
