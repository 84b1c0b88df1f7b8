"""The section of any track that has none of its own, drawn from the results alone."""

from __future__ import annotations

from collections.abc import Iterator

from sage_bench.report import caveats
from sage_bench.report.blocks import Block, Cell, Heading, Table, Text
from sage_bench.report.scores import Scores, metric_name, row_name
from sage_bench.report.stats import ordered
from sage_bench.results import CLEAN


def section(track: list[Scores]) -> Iterator[Block]:
    name = track[0].track
    about = track[0].results.tracks.get(name)
    yield Heading(about.title if about else f"The {name} track")
    if about and about.about:
        yield Text(about.about)
    yield from map(_table, track)


def _table(scores: Scores) -> Table:
    """Systems against attacks, or where there is one attack, against its budgets."""
    metric, columns = scores.metric, dict[str, dict]()
    if len(scores.attacks) > 1 or len(scores.epsilons) + len(scores.budgets) < 2:
        columns |= {attack: {"attack": attack} for attack in scores.attacks}
    else:
        columns |= {t: {"eps": e} for t, e in zip(scores.eps_titles, scores.epsilons, strict=True)}
        columns |= {budget: {"budget": budget} for budget in scores.budgets}
    lowest = {system: scores.lowest(system) for system in scores.listed}
    rows: list[list[Cell]] = [
        [
            row_name(system),
            scores.of(system, metric, CLEAN),
            lowest[system],
            *(scores.of(system, metric, **condition) for condition in columns.values()),
        ]
        for system in ordered(lowest) | lowest
    ]
    over = f" Columns are means over {', '.join(scores.eps_titles)}." if scores.attacks[1:] else ""
    return Table(
        f"systems {scores.track} {scores.dataset.name}",
        f"Every system ({scores.track}), on {scores.label}",
        ["System", "Clean", "Lowest", *columns],
        rows,
        f"Scores are {metric_name(metric)} in %.{over * bool(scores.epsilons)} "
        f"{caveats.counts(scores, [metric])}".strip(),
        console=True,
    )
