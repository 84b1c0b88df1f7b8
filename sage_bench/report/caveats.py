"""What has to be said beside a table, so that its scores are not misread."""

from __future__ import annotations

from collections.abc import Iterable

from sage_bench.report.blocks import Cell, listed
from sage_bench.report.declared import HINDSIGHT
from sage_bench.report.scores import FEWEST_ROWS, METRICS, RATES, REFERENCES, Scores

WITHHELD = "withheld"


def cell(
    scores: Scores, system: str, metric: str, attack: str | None = None, budget: str | None = None
) -> Cell:
    found = scores.of(system, metric, attack, budget=budget)
    return WITHHELD if scores.is_withheld(metric) else found


def counts(scores: Scores, metrics: Iterable[str]) -> str:
    """A sentence on the distinct rows behind each rate among `metrics`."""
    return " ".join(
        f"The {METRICS[rate]} rests on {count:,} distinct row{'s' * (count > 1)}"
        + (f", and is withheld below {FEWEST_ROWS}." if scores.is_withheld(rate) else ".")
        for rate in metrics
        if rate in RATES and (count := scores.distinct(rate))
    )


def helped(scores: Scores, systems: Iterable[str], metric: str) -> str:
    """A sentence on the systems that score higher attacked than clean."""
    found = {s: scores.helped_by(s, metric) for s in systems if s not in (*REFERENCES, HINDSIGHT)}
    if not (names := [system for system, attacks in found.items() if attacks]):
        return ""
    attacks = [a for a in scores.attacks if any(a in own for own in found.values())]
    return (
        f"{listed(names)} score{'s' * (len(names) == 1)} higher under {listed(attacks)} than on "
        "clean rows. Beyond chance, such a system reads the perturbation, which gives the true "
        "class away. That is no robustness, so it earns no bold."
    )


def hindsight(scores: Scores, systems: Iterable[str], metric: str) -> str:
    if HINDSIGHT not in systems or not (member := scores.best_member(metric)):
        return ""
    return f"{HINDSIGHT} is {member}, the single defense with the best average on these very rows."
