"""The opening of a report: which system won, by how much, and on what data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sage_bench.report import caveats, evasion
from sage_bench.report.blocks import Block, Bold, Text, counted, listed
from sage_bench.report.scores import (
    ALARM_ACCURACY,
    AT_TARGET,
    FALSE_ALARMS,
    PROVEN,
    RANKING,
    RATES,
    REFERENCES,
    Scores,
    field,
    metric_name,
)
from sage_bench.report.stats import ROUNDING, Estimate, ordered, p_value, winner
from sage_bench.results import CLEAN, UNDEFENDED, WORST

REPLAYED = ("macro_f1", "under attacks replayed from the undefended net")
DECIDING = {
    "evasion": (AT_TARGET, "against valid evasions"),
    "worst-case": (RANKING, "in the worst case"),
    "transfer": REPLAYED,
    "published": REPLAYED,
}
"""The first of these tracks that ran on a dataset decides, by this score."""
WIDE_GAP = 5
"""In points, between an attacked and a proven rate."""
NO_VERDICT = {
    "synthetic": "Synthetic data gives no verdict on real traffic.",
    "sample": "A sample gives no verdict on the whole dataset.",
}


def section(tracks: dict[str, list[Scores]]) -> Iterator[Block]:
    deciding: dict[str, Scores] = {}
    for track in reversed([*DECIDING, *(name for name in tracks if name not in DECIDING)]):
        for scores in tracks.get(track, []):
            # Without an operating point, the evasion track yields to the worst case.
            other = deciding.get(scores.dataset.name)
            if scores.main_budget or not other or other.track != "worst-case":
                deciding[scores.dataset.name] = scores
    for scores in deciding.values():
        yield Text(list(_answer(scores)), console=True)
    if not deciding:
        yield Text("No system was scored.", console=True)
    elif any(DECIDING.get(s.track) is REPLAYED and s.attacks for s in deciding.values()):
        yield Text(
            "Replayed attacks flatter a defense. Only the worst-case track attacks each system "
            "itself.",
            console=True,
        )


def _answer(scores: Scores) -> Iterator[str]:
    metric, where = DECIDING.get(scores.track) or (
        scores.metric,
        f"under its worst attack on the {scores.track} track",
    )
    if metric == AT_TARGET and (metric := scores.evasion_metric) == AT_TARGET:
        where = f"against the {scores.main_budget} sender at {evasion.target(scores)} false alarms"
    attack, where = (None, where) if scores.attacks else (CLEAN, "on clean rows")
    where += " (L2)" * (attack is None and scores.settings.get("norm") == "l2")
    entered = [system for system in scores.listed if system not in REFERENCES]
    found = {s: scores.of(s, metric, attack) for s in entered if scores.is_ranked(s)}
    ranked = ordered(found if scores.track in DECIDING else {s: scores.lowest(s) for s in found})
    if metric in (ALARM_ACCURACY, AT_TARGET) and any(map(scores.is_withheld, RATES)):
        yield f"On {_data(scores)}, no system can be ranked. {caveats.counts(scores, RATES)}"
        return
    if not ranked:
        yield f"On {_data(scores)}, no system has a score that can be ranked."
        return
    (first, top), *others = ranked.items()
    level = [name for name, score in ranked.items() if (top - score).mean < ROUNDING]
    helped = caveats.helped(scores, [first], metric)
    doubt = _unproven(scores, first) if metric == AT_TARGET else ""
    won = not scores.standing and not helped and not doubt and winner(ranked)
    yield f"On {_data(scores)}, "
    yield Bold(first) if won else listed(level)
    verb = "wins with" if won else "scores highest, with" if others else "alone is ranked, with"
    yield f" {'share the highest score,' if len(level) > 1 else verb}"
    yield f" {top} {metric_name(metric)} {where}"
    below = list(ranked)[len(level) :]
    rivals = dict.fromkeys([*below[:1], *(name for name in below if name == UNDEFENDED)])
    if rivals:
        yield ": " + listed([_lead(top, ranked[name], name) for name in rivals])
    yield "."
    if metric == AT_TARGET:
        yield from _at_target(scores, first)
        yield doubt
    if scores.standing:
        yield f" {NO_VERDICT[scores.standing]}"
    elif others and len(scores.seeds) == 1:
        yield " One seed cannot show that a lead is more than chance; run several."
    elif close := [name for name, score in others if not top.beats(score)]:
        seeds = len(scores.seeds)
        yield f" No single winner: {seeds} seeds cannot separate {first} from {listed(close)}."
    if helped:
        yield f" {helped}"
    if scores.settings.get("same_rows"):
        yield " Selectors are scored here on the source rows that they learnt from."
    if unranked := [name for name in entered if name not in ranked]:
        yield f" Not ranked, for missing scores or a constant answer: {listed(unranked)}."


def _at_target(scores: Scores, system: str) -> Iterator[str]:
    proven = scores.of(system, PROVEN, WORST, budget=scores.main_budget)
    yield f" For {system}, the false-alarm rate on test rows is "
    yield f"{scores.of(system, FALSE_ALARMS, CLEAN)}, and "
    yield f"the proven detection rate {proven}." if proven else "there is no proof."
    if doubt := evasion.unresolved(scores):
        yield f" {doubt}"


def _unproven(scores: Scores, system: str) -> str:
    """Sentences, if the score may rest on features that edits can move and attacks do not."""
    stated = field(scores.dataset, "constraints") or {}
    found = {s: scores.of(s, PROVEN, WORST, budget=scores.main_budget) for s in scores.listed}
    attacked, proven = scores.of(system, AT_TARGET), found[system]
    gap = attacked.mean - (proven.mean if proven else 0) if attacked else 0
    if gap <= WIDE_GAP or not (stated.get("untried") or stated.get("unexplained")):
        return ""
    said = " A real sender may do better than the search, which leaves some features alone."
    for best, rate in list(ordered(found).items())[:1]:
        said += f" {best} has the highest proven rate, {rate}." * (best != system and rate.mean > 0)
    return said


def _lead(top: Estimate, score: Estimate, name: str) -> str:
    gap = replace(top - score, signed=False)
    lead = f"{replace(gap, digits=2) if gap.mean < 0.1 else gap} points above"
    lead = "level with" if gap.mean < 0.05 and not top.beats(score) else lead
    rival = "the undefended net" if name == UNDEFENDED else name
    return f"{lead} {rival}" + (f" ({p_value(gap)})" if gap.p is not None else "")


def _data(scores: Scores) -> str:
    dataset = scores.dataset
    facts = [
        *([] if scores.standing or not dataset.partition else [f"{dataset.partition} partition"]),
        *([scores.standing] if scores.standing not in ("", dataset.name) else []),
        f"{dataset.rows_read:,} rows read",
        f"{max(record.rows for record in scores.records):,} scored",
        counted(len(scores.seeds), "seed"),
    ]
    name = scores.label if scores.standing == dataset.name else dataset.name
    return f"{name} ({', '.join(facts)})"
