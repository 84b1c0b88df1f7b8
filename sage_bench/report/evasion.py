"""The section of the evasion track: detection by budget and class."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sage_bench.report import caveats, detection, sender
from sage_bench.report.blocks import Block, Cell, Figure, Heading, Table, Text, listed, plain
from sage_bench.report.scores import (
    DETECTION,
    FALSE_ALARMS,
    FEWEST_ROWS,
    PROVEN,
    RATES,
    Scores,
    field,
)
from sage_bench.report.stats import rate_of
from sage_bench.results import CLEAN, WORST

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CLASSES = 12
MOST_FEATURES = 20
FEWEST_ALARMS = 5
"""A target is resolved by benign rows among which it allows this many false alarms."""


def section(track: list[Scores]) -> Iterator[Block]:
    yield Heading("The evasion track")
    yield Text(
        "Malicious rows are changed only as their sender could change them. One evades if it then "
        "passes as benign. A search can miss evasions, so an attacked rate is an upper bound. A "
        "proven rate is a lower bound: it holds for every edit within the budget, though not for "
        "a sender who changes the attack itself or splits it over new connections."
    )
    for scores in track:
        systems = list(scores.ranking(scores.evasion_metric))
        yield levels(scores, systems, scores.label)
        yield from _proven(scores, systems)
        yield from _deployed(scores, systems)
        yield from detection.figures(scores, systems)
        yield _classes(scores, systems)
        yield from sender.edits(scores, systems)
        yield from _changes(scores, systems)
        yield from sender.section(scores)


def levels(scores: Scores, systems: list[str], label: str) -> Table:
    main = scores.main_budget
    proofs = [scores.of(system, PROVEN, WORST, budget=main) for system in systems] if main else []
    rows: list[list[Cell]] = [
        [
            system,
            caveats.cell(scores, system, FALSE_ALARMS, CLEAN),
            caveats.cell(scores, system, DETECTION, CLEAN),
            *(caveats.cell(scores, system, DETECTION, WORST, budget) for budget in scores.budgets),
            *([proofs[i] or "no proof"] if any(proofs) else []),
        ]
        for i, system in enumerate(systems)
    ]
    note = "The % of malicious rows still detected when their sender makes valid changes. "
    if main:
        note += f"Each system's threshold is set for {target(scores)} false alarms on benign "
        note += "selection rows; those reached are on the test rows. "
    else:
        note += "Read it beside false alarms: a system that flags all cannot be evaded. "
    others = [budget for budget in scores.budgets if budget != main]
    return Table(
        f"evasion {scores.dataset.name}",
        f"Detection rate at each budget (evasion), on {label}",
        [
            "System",
            "False alarms",
            "Unchanged",
            *scores.budgets,
            *[f"Proven, {main}"] * any(proofs),
        ],
        rows,
        " ".join(filter(None, [note.strip(), caveats.counts(scores, RATES), unresolved(scores)])),
        console=True,
        spare=[*others, "Unchanged"] if main else ["Unchanged", *others],
    )


def target(scores: Scores) -> str:
    return f"{100 * scores.settings['false_alarms']:g}%"


def unresolved(scores: Scores) -> str:
    """A sentence, if too few benign rows are there to set or to measure the target."""
    if not scores.main_budget:
        return ""
    counts = {
        "set the threshold": min(
            filter(None, (field(r, "threshold_rows") for r in scores.records))
        ),
        "measure it": scores.distinct(FALSE_ALARMS) or 0,
    }
    needed = math.ceil(FEWEST_ALARMS / scores.settings["false_alarms"])
    if not (few := [f"{count:,} {job}" for job, count in counts.items() if count < needed]):
        return ""
    return (
        f"There are too few distinct benign rows to resolve {target(scores)} false alarms, which "
        f"takes {needed:,}: {listed(few)}."
    )


def _proven(scores: Scores, systems: list[str]) -> Iterator[Block]:
    rows: list[list[Cell]] = [
        [system, *(scores.of(system, PROVEN, WORST, budget=budget) for budget in scores.budgets)]
        for system in systems
        if scores.of(system, PROVEN, WORST)
    ]
    if rows:
        yield Table(
            f"evasion proven {scores.dataset.name}",
            f"Proven detection rate at each budget (evasion), on {scores.label}",
            ["System", *scores.budgets],
            rows,
            "The % of malicious rows that no edits within the budget can get past the threshold. "
            "Systems that the harness cannot bound are left out.",
        )


def _deployed(scores: Scores, systems: list[str]) -> Iterator[Block]:
    def rate(system: str, budget: str | None, name: str) -> Cell:
        seeds = _by_seed(scores, system, budget, "deployed")
        if scores.is_withheld(name):
            return caveats.WITHHELD
        return rate_of([seed[name] for seed in seeds], [seed[f"{name}_interval"] for seed in seeds])

    if own := [system for system in systems if any(_by_seed(scores, system, None, "deployed"))]:
        yield Table(
            f"evasion deployed {scores.dataset.name}",
            f"Your own models as deployed (evasion), on {scores.label}",
            ["System", "False alarms", "Unchanged", *scores.budgets],
            [
                [system, rate(system, None, FALSE_ALARMS)]
                + [rate(system, budget, DETECTION) for budget in (None, *scores.budgets)]
                for system in own
            ],
            "Detection in %, at the model's own threshold and under a search against that.",
            console=True,
            spare=[*scores.budgets, "Unchanged"],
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
            "The % of a system's evasions that changed each feature, once needless "
            "changes were taken back. A white line has no evasion.",
            size=(1.5 + 0.27 * len(features), 1.4 + 0.22 * len(systems)),
        )
