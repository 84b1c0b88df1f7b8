"""The section of a track that replays attacks: every system, best first."""

from __future__ import annotations

from collections.abc import Iterator

from sage_bench.report import caveats, costs
from sage_bench.report.blocks import Block, Cell, Heading, Table, Text
from sage_bench.report.declared import HINDSIGHT, Scored
from sage_bench.report.scores import Scores, row_name
from sage_bench.report.stats import ordered
from sage_bench.report.views import averaged
from sage_bench.results import CLEAN, ORACLE, UNDEFENDED

METRIC = "macro_f1"
ABOUT = {
    "transfer": "Attacks are made on the undefended net, and their rows replayed on every system.",
    "published": "As transfer, with the choices of the paper's authors. Selectors are scored on "
    "the source rows that they learnt from, so these scores serve only to compare with the paper.",
}


def by_attack(track: list[Scores]) -> Scored:
    """The view that leads a report whose suite declares none: the paper's Table II."""
    suite = track[0].results.suite
    scored = dict.fromkeys(system for scores in track for system in scores.listed)
    selectors = [entry["name"] for entry in suite.get("selectors", []) if entry["name"] in scored]
    outside = [s for s in scored if not selectors or s not in suite.get("portfolio", [])]
    best = [HINDSIGHT] * bool(selectors and track[0].attacks)
    systems = dict.fromkeys(
        [ORACLE, *selectors, *best, *(s for s in outside if s != UNDEFENDED), UNDEFENDED]
    )
    return Scored(
        kind="attacks",
        title="Scores by attack",
        track=track[0].track,
        systems=[system for system in systems if system in [*scored, *best]],
        lead=True,
    )


def section(track: list[Scores]) -> Iterator[Block]:
    name = track[0].track
    yield Heading(f"The {name} track")
    yield Text(f"{ABOUT[name]} The oracle needs the true label, so it is a reference line.")
    for scores in track:
        yield Table(
            f"systems {name} {scores.dataset.name}",
            f"Every system ({name}), on {scores.label}",
            ["System", "Clean", "Average", *scores.eps_titles, "Lowest under"],
            [_row(scores, *ranked) for ranked in scores.ranking(METRIC).items()],
            f"Scores are macro-F1 in %. {averaged(scores)} "
            f"{caveats.helped(scores, scores.listed, METRIC)}".strip(),
            console=name == scores.results.records[0].track,
            spare=[*scores.eps_titles, "Lowest under"],
        )
        yield from costs.table(scores)


def _row(scores: Scores, system: str, average: Cell) -> list[Cell]:
    attacks = ordered({attack: scores.of(system, METRIC, attack) for attack in scores.attacks})
    lowest = list(attacks)[-1] if attacks and len(attacks) == len(scores.attacks) else None
    clean = scores.of(system, METRIC, CLEAN)
    return [row_name(system), clean, average, *scores.by_eps(system, METRIC), lowest]
