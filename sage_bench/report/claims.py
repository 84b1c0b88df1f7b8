"""A suite's claims, each tested on paired differences and given a verdict."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sage_bench.report.blocks import Block, Cell, Heading, Table, Text
from sage_bench.report.declared import HINDSIGHT, LATENCIES, Claim
from sage_bench.report.scores import METRICS, Scores
from sage_bench.report.stats import LEVEL, Estimate, p_value

COLUMNS = ["Claim", "Track", "Compared", "Ours", "Rival's", "Difference", "Test", "Verdict"]


def section(claims: list[Claim], tracks: dict[str, list[Scores]]) -> Iterator[Block]:
    tables: dict[str, list[list[Cell]]] = {}
    for claim in claims:
        for scores in tracks.get(claim.track, []):
            tables.setdefault(scores.label, []).append(_row(claim, scores))
    if tables:
        yield Heading("Claims")
        yield Text(
            "A claim holds if the whole 95% interval of the paired difference is on its side, and "
            "fails if none of it is. Differences are in points; for a time, it is how many times "
            "as fast."
        )
    for label, rows in tables.items():
        yield Table(f"claims {label}", f"Claims on {label}", COLUMNS, rows)


def _row(claim: Claim, scores: Scores) -> list[Cell]:
    timed = claim.metric in LATENCIES
    ours, theirs = (
        scores.detail(s, claim.metric, 4) if timed else scores.of(s, claim.metric, claim.attack)
        for s in claim.named()
    )
    measure = (LATENCIES | METRICS)[claim.metric] + (f", {claim.attack}" if claim.attack else "")
    system, rival = (
        f"{name}, here {scores.best_member(claim.metric)}" if name == HINDSIGHT else name
        for name in claim.named()
    )
    row: list[Cell] = [claim.text, claim.track, f"{system} with {rival} ({measure})"]
    if ours is None or theirs is None:
        return [*row, ours, theirs, None, "", "not measured"]
    if timed:
        gap, bar = Estimate(theirs.values / ours.values, scale=1, digits=2), claim.times
    else:
        gap, bar = replace(ours - theirs, digits=2), -(claim.within or 0)
    excess = replace(gap, values=gap.values - bar / gap.scale)
    return [*row, ours, theirs, gap, p_value(excess), _verdict(excess, scores)]


def _verdict(excess: Estimate, scores: Scores) -> str:
    if scores.standing:
        return f"none ({scores.standing})"
    if excess.p is None:
        return "none (one seed)"
    if excess.p >= LEVEL:
        return "undecided"
    return "holds" if excess.mean > 0 else "fails"
