"""The section of the evasion track: detection by budget and class, and its constraints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sage_bench.report import caveats
from sage_bench.report.blocks import Block, Cell, Figure, Heading, Table, Text, listed, plain
from sage_bench.report.scores import (
    ALARM_ACCURACY,
    DETECTION,
    FALSE_ALARMS,
    FEWEST_ROWS,
    RATES,
    Scores,
    field,
)
from sage_bench.report.stats import Estimate, number, rate_of
from sage_bench.results import CLEAN, WORST

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CLASSES = 12
MOST_FEATURES = 20


def section(track: list[Scores]) -> Iterator[Block]:
    yield Heading("The evasion track")
    yield Text(
        "Malicious rows are changed only as their sender could change them, and stay valid "
        "traffic. One evades if it passes as benign. A search can miss evasions, so each detection "
        "rate is an upper bound. Systems are ordered by the mean of their detection rate and of "
        "the share of benign rows that raise no alarm."
    )
    for scores in track:
        systems = list(scores.ranking(ALARM_ACCURACY))
        yield levels(scores, systems, scores.label)
        yield _classes(scores, systems)
        yield from _changes(scores, systems)
        yield from _constraints(scores)


def levels(scores: Scores, systems: list[str], label: str) -> Table:
    rows: list[list[Cell]] = [
        [
            system,
            caveats.cell(scores, system, FALSE_ALARMS, CLEAN),
            caveats.cell(scores, system, DETECTION, CLEAN),
            *(caveats.cell(scores, system, DETECTION, WORST, budget) for budget in scores.budgets),
        ]
        for system in systems
    ]
    return Table(
        f"evasion {scores.dataset.name}",
        f"Detection rate at each budget (evasion), on {label}",
        ["System", "False alarms", "Unchanged", *scores.budgets],
        rows,
        "The % of malicious rows still detected when their sender makes valid changes. Read it "
        "beside false alarms: a system that flags all cannot be evaded. "
        f"{caveats.counts(scores, RATES)}".strip(),
        console=True,
        spare=["Unchanged", *scores.budgets],
    )


def _by_seed(scores: Scores, system: str, budget: str | None, key: str) -> list[Any]:
    own = (r for r in scores.records if (r.system, field(r, "budget")) == (system, budget))
    return [field(record, key) or {} for record in own]


def _classes(scores: Scores, systems: list[str]) -> Table:
    sizes: dict[str, int] = {}
    for record in scores.records:
        for kind, part in (field(record, "by_class") or {}).items():
            distinct = part.get(f"{DETECTION}_distinct", part["rows"])
            sizes[kind] = min(sizes.get(kind, distinct), distinct)
    kinds = sorted(sizes, key=lambda kind: -sizes[kind])[:MOST_CLASSES]

    def rate(seeds: list[Any], kind: str) -> Cell:
        if not (parts := [seed[kind] for seed in seeds if kind in seed]):
            return None
        if sizes[kind] < FEWEST_ROWS:
            return caveats.WITHHELD
        return rate_of(
            [part[DETECTION] for part in parts],
            [part.get(f"{DETECTION}_interval") for part in parts],
        )

    rows: list[list[Cell]] = []
    for system in systems:
        for budget in (None, *scores.budgets):
            seeds = _by_seed(scores, system, budget, "by_class")
            rows.append([system, budget or "unchanged", *(rate(seeds, kind) for kind in kinds)])
    counts = listed([f"{kind} {sizes[kind]:,}" for kind in kinds], MOST_CLASSES)
    rest = " Rarer classes are in results.json." * (len(sizes) > len(kinds))
    return Table(
        f"evasion classes {scores.dataset.name}",
        f"Detection rate by attack class (evasion), on {scores.label}",
        ["System", "Budget", *kinds],
        rows,
        f"In %. The fewest distinct rows with any seed: {counts}. "
        f"A rate needs {FEWEST_ROWS}.{rest}",
        labels=2,
    )


def _changes(scores: Scores, systems: list[str]) -> Iterator[Block]:
    totals = sum((Counter(field(r, "changed")) for r in scores.records), Counter[str]())
    features = [name for name, _ in totals.most_common(MOST_FEATURES)]

    def draw(axes: Axes, budget: str) -> None:
        shares = np.full((len(systems), len(features)), np.nan)
        for i, system in enumerate(systems):
            changed = _by_seed(scores, system, budget, "changed")
            if evasions := sum(filter(None, _by_seed(scores, system, budget, "evasions"))):
                shares[i] = [100 * sum(c.get(f, 0) for c in changed) / evasions for f in features]
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, aspect="auto")
        for row, column in np.argwhere(shares >= 0.5):
            colour = "white" if (share := shares[row, column]) > 55 else "black"
            axes.text(column, row, f"{share:.0f}", ha="center", va="center", color=colour, size=7)
        axes.set_xticks(range(len(features)), map(plain, features), rotation=90)
        axes.set_yticks(range(len(systems)), map(plain, systems))
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        axes.grid(False)

    if features:
        yield Figure(
            f"evasion features {scores.dataset.name}",
            f"Features that the evasions changed, on {scores.label}",
            {budget: partial(draw, budget=budget) for budget in scores.budgets},
            "The % of a system's evasions that changed each controlled feature, once needless "
            "changes were taken back. A white line has no evasion.",
            size=(1.5 + 0.27 * len(features), 1.4 + 0.22 * len(systems)),
            across=3,
        )


def _constraints(scores: Scores) -> Iterator[Block]:
    def budgets(control: dict[str, Any]) -> list[str]:
        own = [b if isinstance(b, str) else f"{b:g}" for b in control["budget"]]
        return own + ["any"] * (len(stated["levels"]) - len(own))

    if "controlled" in (stated := field(scores.dataset, "constraints") or {}):
        yield Table(
            f"budgets {scores.dataset.name}",
            f"What the sender controls, on {scores.label}",
            ["Feature", "Moves", "On rows where", *stated["levels"]],
            [
                [name, "up" if how["grow"] else "either way", how["when"] or "", *budgets(how)]
                for name, how in stated["controlled"].items()
            ],
            "The most change, in raw units. A feature also keeps to its stated range, or else to "
            "that of the training rows. Derived features are recomputed; all others stay.",
        )
    if relations := field(scores.dataset, "relations"):
        yield Table(
            f"relations {scores.dataset.name}",
            f"Real rows that meet each relation, on {scores.label}",
            ["Relation", "Rows", "Met (%)"],
            [[r["relation"], r["rows"], _floored(r["share"])] for r in relations],
            "Of the rows read that have its cells. A row that breaks one is held to the others.",
        )


def _floored(share: float) -> Estimate | None:
    """100.00 means every row."""
    return number(np.floor(1e4 * share + 1e-9) / 100, 2)
