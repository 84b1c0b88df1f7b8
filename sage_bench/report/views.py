"""The tables and figures that a suite's `[report]` can declare, one function for each kind."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sage_bench.report import caveats, plots
from sage_bench.report.blocks import Block, Cell, Figure, Table, counted, listed
from sage_bench.report.declared import Cited, Curves, Figures, Gains, Listing, Scored, View
from sage_bench.report.scores import METRICS, Scores, every_system
from sage_bench.report.stats import Estimate, number, p_value
from sage_bench.results import CLEAN

if TYPE_CHECKING:
    from matplotlib.axes import Axes

AVERAGE = "average"
PAPER = "paper"


def averaged(scores: Scores) -> str:
    """A sentence on what an average over attacks covers."""
    if not scores.attacks:
        return "No attack was scored."
    attacks = counted(len(scores.attacks), "attack")
    epsilons = listed([f"{eps:g}" for eps in scores.epsilons])
    norm = "L2 " * (scores.settings.get("norm") == "l2")
    over = (
        f"{attacks} at {norm}epsilon {epsilons}"
        if epsilons
        else f"budgets {listed(scores.budgets)}"
    )
    return f"The average is over {over}, without the clean rows."


@dataclass
class Drawing:
    """A view, with the scores of its track on each dataset."""

    view: View
    track: list[Scores]
    figures: Figures

    def systems(self) -> list[str]:
        own = self.view.systems if isinstance(self.view, Listing) else []
        return own or self.track[0].results.suite.get("portfolio", [])

    def cited(self, scores: Scores) -> Cited | None:
        """The published figures for a dataset, if the run read complete official files of it."""
        wanted = isinstance(self.view, Listing) and self.view.cite
        found = self.figures.datasets.get(scores.dataset.name)
        if not wanted or found is None or scores.standing or scores.dataset.partition is None:
            return None
        return found if found.classes in (None, len(scores.dataset.classes)) else None

    def table(
        self, scores: Scores, columns: list[str], rows: list[list[Cell]], note: str, labels: int = 1
    ) -> Table:
        """The view's table for one dataset."""
        notes = [note, self.view.note]
        if isinstance(view := self.view, Scored | Gains):
            systems = view.named() or self.systems()
            notes.append(caveats.hindsight(scores, systems, view.metric))
            notes.append(caveats.helped(scores, systems, view.metric))
            notes.append(caveats.counts(scores, [view.metric, *getattr(view, "also", [])]))
        if self.cited(scores):
            read = f"the {scores.dataset.partition} partition ({scores.dataset.rows_read:,} rows)"
            source = self.figures.source or "the paper"
            notes.append(f"The published figures are from {source}; ours are on {read}.")
        name = f"{self.view.title.partition(':')[0]} {self.view.track} {scores.dataset.name}"
        title = f"{self.view.title} ({self.view.track}), on {scores.label}"
        return Table(
            name, title, columns, rows, " ".join(filter(None, notes)), labels, self.view.lead
        )

    def figure(self, panels: dict[str, Callable[[Axes], object]], **layout: Any) -> Figure:
        view = self.view
        name = f"{view.title.partition(':')[0]} {view.track}"
        return Figure(name, f"{view.title} ({view.track})", panels, view.note, **layout)

    def dots(self, groups: list[str], series: plots.Series) -> Callable[[Axes], object]:
        names = every_system(self.track[0].results)
        return partial(plots.dots, groups=groups, series=series, names=names, ylabel=self.ylabel)

    @property
    def ylabel(self) -> str:
        return f"{METRICS[self.view.metric]} (%)"


def _datasets(drawing: Drawing, view: Listing) -> Iterator[Block]:
    facts = [paper.facts if (paper := drawing.cited(s)) else {} for s in drawing.track]
    keys = list(dict.fromkeys(key for known in facts for key in known))
    rows: list[list[Cell]] = []
    for scores, known in zip(drawing.track, facts, strict=True):
        data = scores.dataset
        ours: list[Cell] = [data.rows_read, data.official_rows or "", data.features]
        read = [scores.label, data.partition or "", *ours, len(data.classes)]
        rows.append([*read, *(known.get(key, "") for key in keys)])
    columns = ["Dataset", "Partition", "Rows read", "Official rows", "Features", "Classes"]
    columns += [f"Paper's {key}" for key in keys]
    yield Table(view.title.partition(":")[0], view.title, columns, rows, view.note, 1, view.lead)


def _paper(paper: Cited, scores: Scores, system: str, attack: str | None) -> Cell:
    """A published average stands only beside an average over the same attacks."""
    covered = {name for row in paper.scores.values() for name in row} - {CLEAN, AVERAGE}
    if attack is None and covered and covered != set(scores.attacks):
        return ""
    return number(paper.scores.get(system, {}).get(attack or AVERAGE), 2) or ""


def _measures(
    drawing: Drawing, view: Scored, scores: Scores, attack: str | None
) -> dict[str, list[Cell]]:
    """For each metric, and for the paper, a cell for each system."""
    systems = drawing.systems()
    first = scores.marked(systems, view.metric, attack)
    found: dict[str, list[Cell]] = {METRICS[view.metric]: [first[s] for s in systems]}
    for metric in view.also:
        found[METRICS[metric]] = [scores.of(s, metric, attack) or "" for s in systems]
    if paper := drawing.cited(scores):
        found[PAPER] = [_paper(paper, scores, s, attack) for s in systems]
    return found


def _attacks(drawing: Drawing, view: Scored) -> Iterator[Block]:
    systems = drawing.systems()
    panels: dict[str, Callable[[Axes], object]] = {}
    for scores in drawing.track:
        attacks: list[str | None] = [CLEAN, *scores.attacks, *([None] if scores.attacks else [])]
        if view.show != "figure":
            rows: list[list[Cell]] = [
                [attack or AVERAGE, measure, *cells]
                for attack in attacks
                for measure, cells in _measures(drawing, view, scores, attack).items()
            ]
            note = f"Scores are {METRICS[view.metric]} in %. {averaged(scores)}"
            if len(rows) > len(attacks):
                yield drawing.table(scores, ["Attack", "Score", *systems], rows, note, labels=2)
            else:
                rows = [[row[0], *row[2:]] for row in rows]
                yield drawing.table(scores, ["Attack", *systems], rows, note)
        series = {s: [scores.of(s, view.metric, attack) for attack in attacks] for s in systems}
        panels[scores.label] = drawing.dots([attack or AVERAGE for attack in attacks], series)
    if view.show != "table":
        yield drawing.figure(panels, size=(10, 2.7), across=1)


def _averages(drawing: Drawing, view: Scored) -> Iterator[Block]:
    systems = drawing.systems()
    for scores in drawing.track if view.show != "figure" else []:
        columns = _measures(drawing, view, scores, None)
        rows = [list(row) for row in zip(systems, *columns.values(), strict=True)]
        yield drawing.table(scores, ["System", *columns], rows, f"In %. {averaged(scores)}")
    if view.show != "table":
        series = {s: [scores.of(s, view.metric) for scores in drawing.track] for s in systems}
        draw = drawing.dots([scores.label for scores in drawing.track], series)
        yield drawing.figure({"Average over attacks": draw}, size=(8, 3.4))


def _ratios(scores: Scores, view: Gains, rival: str) -> list[Cell]:
    """The largest and the mean of each attack's relative gain. A score of 0 gives no ratio."""
    gains = []
    for attack in scores.attacks:
        ours, theirs = (scores.of(s, view.metric, attack) for s in (view.system, rival))
        if ours is None or theirs is None or not theirs.values.all():
            return [None, None]
        gains.append(ours.values / theirs.values - 1)
    if not gains:
        return [None, None]
    largest = max(gains, key=np.mean)
    return [Estimate(largest, signed=True), Estimate(np.mean(gains, axis=0), signed=True)]


def _gains(drawing: Drawing, view: Gains) -> Iterator[Block]:
    for scores in drawing.track:
        paper, ours = drawing.cited(scores), scores.of(view.system, view.metric)
        tested = len(scores.seeds) > 1
        columns = ["Over", "Largest gain (%)", "Mean gain (%)", "Difference (points)"]
        columns += ["Paired test"] * tested + ["Paper's largest", "Paper's mean"] * bool(paper)
        rows = []
        for rival in drawing.systems():
            theirs = scores.of(rival, view.metric)
            gap = ours and theirs and ours - theirs
            row: list[Cell] = [rival, *_ratios(scores, view, rival), gap]
            row += [gap and p_value(gap)] * tested
            if paper:
                published = paper.gains.get(rival, {})
                row += [number(published.get("max")) or "", number(published.get("mean")) or ""]
            rows.append(row)
        note = (
            f"A gain is {view.system}'s {METRICS[view.metric]} under one attack divided by the "
            "rival's, less 1, so a rival near 0 inflates it. The difference is between averages."
        )
        yield drawing.table(scores, columns, rows, note)


def _latency(drawing: Drawing, view: Listing) -> Iterator[Block]:
    for scores in drawing.track:
        paper = drawing.cited(scores)
        rows: list[list[Cell]] = [
            [system, scores.detail(system, "row_ms"), scores.detail(system, "batch_ms", 5)]
            for system in drawing.systems()
        ]
        if paper:
            rows = [[*row, number(paper.row_ms.get(str(row[0])), 2) or ""] for row in rows]
        columns = ["System", "Row by row", "Batched", *[PAPER] * bool(paper)]
        yield drawing.table(scores, columns, rows, "Milliseconds for each row.")


def _share(scores: Scores, system: str) -> Estimate | None:
    read, pool = scores.detail(system, "labels_read"), scores.detail(system, "pool")
    return read and pool and Estimate(read.values / pool.values).without_interval()


def _labels(drawing: Drawing, view: Curves) -> Iterator[Block]:
    def draw(axes: Axes, scores: Scores) -> None:
        ticks = set()
        for name, systems in view.series.items():
            x = [used(scores, system) for system in systems]
            ticks |= {float(f"{share:.1g}") for share in x if share > 0}
            y = [scores.of(system, view.metric) for system in systems]
            plots.line(axes, x, y, **plots.style(name, list(view.series)))
        if ticks:
            axes.set_xscale("log")
            axes.set_xticks(sorted(ticks), [f"{tick:g}" for tick in sorted(ticks)])
            axes.minorticks_off()
        axes.set(xlabel="labels learnt from (% of the pool)", ylabel=drawing.ylabel)

    def used(scores: Scores, system: str) -> float:
        rows, pool = scores.detail(system, "labels_used"), scores.detail(system, "pool")
        return 100 * rows.mean / pool.mean if rows and pool else np.nan

    yield drawing.figure({s.label: partial(draw, scores=s) for s in drawing.track})
    for scores in drawing.track:
        systems = list(dict.fromkeys(view.named()))
        averages = scores.marked(systems, view.metric)
        rows: list[list[Cell]] = []
        for system in systems:
            counts = [scores.detail(system, key) for key in ("labels_used", "labels_read")]
            share = _share(scores, system)
            rows.append([system, *(c and round(c.mean) for c in counts), share, averages[system]])
        columns = ["System", "Learnt from", "Labels read", "Read (% of pool)", drawing.ylabel]
        yield drawing.table(scores, columns, rows, averaged(scores))


KINDS: dict[str, Callable[[Drawing, Any], Iterator[Block]]] = {
    "datasets": _datasets,
    "attacks": _attacks,
    "averages": _averages,
    "gains": _gains,
    "latency": _latency,
    "labels": _labels,
}


def draw(view: View, track: list[Scores], figures: Figures) -> Iterator[Block]:
    return KINDS[view.kind](Drawing(view, track, figures), view)
