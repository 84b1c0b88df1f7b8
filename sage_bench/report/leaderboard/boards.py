"""Merging runs into boards. On a board, every rank comes from the same rows, seeds and attacks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product

from sage_bench.report.blocks import listed
from sage_bench.report.leaderboard.runs import EVASION, RANKED, Run, System
from sage_bench.report.scores import CONSTANT, RANKING, REFERENCES, Scores
from sage_bench.report.stats import ROUNDING, Estimate, Rank, ordered, ranks
from sage_bench.results import CEILING, WORST, Detail, Record

TRACKS = (RANKED, "transfer", EVASION)
EPSILONS = [0.01, 0.1, 0.2, 0.3]
"""The paper's, over which the official rank is averaged."""


@dataclass
class Entrant:
    """One system, with the first run that scored it on each track and seed."""

    system: System
    runs: dict[tuple[str, int], Run] = field(default_factory=dict)
    seeds: set[int] = field(default_factory=set)
    """The seeds that it was entered with, whether or not it then failed."""
    disagrees: bool = False
    commands: dict[str, None] = field(default_factory=dict)

    def enter(self, run: Run, system: System, tracks: list[str]) -> None:
        self.seeds |= set(run.splits)
        for track, seed in product(tracks, run.splits):
            if self.records(run, track, seed):
                first = self.runs.setdefault((track, seed), run)
                if first is run:
                    self.commands[system.command] = None
                elif track == RANKED:
                    self.disagrees |= self._scores(run, seed) != self._scores(first, seed)

    def _scores(self, run: Run, seed: int) -> dict[float | None, float]:
        records = self.records(run, RANKED, seed)
        return {record.eps: round(getattr(record, RANKING) or 0, 9) for record in records}

    def records(self, run: Run, track: str, seed: int) -> list[Record]:
        own = (self.system.name, seed)
        return [
            record for record in run.tracks[track].records if (record.system, record.seed) == own
        ]


@dataclass
class Row:
    name: str
    entrant: Entrant
    score: Estimate | None
    flags: list[str]
    rank: Rank | None = None


class Board:
    """The entrants of one protocol, ranked on these seeds."""

    def __init__(self, runs: list[Run], entrants: list[Entrant], seeds: list[int]):
        self.run, self.seeds = runs[0], seeds
        self.title = self.run.scores.label
        uses = Counter(entrant.system.name for entrant in entrants)
        named = {
            f"{e.system.name} [{e.system.identity[:6]}]"
            if uses[e.system.name] > 1
            else e.system.name: e
            for e in entrants
        }
        self.tracks = {track: self._scores(track, named) for track in TRACKS}
        self.scores = self.tracks[RANKED]
        self.rows = self._ranked(named)
        self.warnings = list(self._warnings(runs, [name for name in uses if uses[name] > 1]))

    def _scores(self, track: str, named: dict[str, Entrant]) -> Scores:
        records: list[Record] = []
        details: list[Detail] = []
        for name, entrant in named.items():
            for seed in self.seeds:
                if run := entrant.runs.get((track, seed)):
                    new = {"system": name, "dataset": self.run.dataset.name}
                    own = entrant.records(run, track, seed)
                    if track == RANKED:
                        own = [r for r in own if r.attack != WORST or r.eps in self.run.epsilons]
                    records += [record.model_copy(update=new) for record in own]
                    detail = run.tracks[track].details.get((entrant.system.name, seed))
                    details += [detail.model_copy(update=new)] if detail else []
        scored = (run for e in named.values() for (own, _), run in e.runs.items() if own == track)
        changes = {"records": records, "details": details}
        merged = self.run.results.model_copy(
            update=changes | {"suite": next(scored, self.run).results.suite}
        )
        return Scores(merged, self.run.dataset, track, self.seeds)

    def _ranked(self, named: dict[str, Entrant]) -> list[Row]:
        whole = all(self.scores.conditions.count((WORST, eps, None)) for eps in self.run.epsilons)
        ceiling = self.scores.of(CEILING, RANKING, WORST)
        rows, contenders = {}, {}
        for name, entrant in named.items():
            score = self.scores.of(name, RANKING, WORST) if whole else None
            flags = [*self.scores.flags(name), *filter(None, [entrant.system.barred])]
            if lacking := [str(seed) for seed in self.seeds if seed not in entrant.seeds]:
                flags.append(f"lacks seed {listed(lacking)}")
            elif score is None:
                flags.append("incomplete")
            if score and ceiling and (score - ceiling).values.max() > ROUNDING:
                flags.append("above the ceiling")
            flags += ["runs disagree"] * entrant.disagrees
            rows[name] = Row(name, entrant, score, flags)
            if name not in REFERENCES and CONSTANT not in flags and not entrant.system.barred:
                contenders[name] = score
        places = ranks(dict(sorted(contenders.items())))
        for name, score in self.scores.marked(ordered(contenders), RANKING, WORST).items():
            rows[name].score, rows[name].rank = score, places.get(name)
        scored = ordered({name: row.score for name, row in rows.items()})
        order = dict.fromkeys(
            [*(name for name in REFERENCES if name in rows), *places, *scored, *rows]
        )
        return [rows[name] for name in order]

    def _warnings(self, runs: list[Run], shared: list[str]) -> Iterator[str]:
        if self.scores.standing == "synthetic":
            yield "Synthetic data: these ranks say nothing about real traffic."
        elif self.scores.standing:
            yield "A sample: these ranks are no verdict on the whole dataset."
        if self.run.protocol["threat"]["norm"] == "l2":
            yield "These epsilons are L2 distances. The official rank is taken in L-infinity."
        elif self.run.epsilons != EPSILONS:
            yield "These are not the paper's four epsilons, over which the official rank is taken."
        if len(self.seeds) == 1:
            yield "One seed: there are no intervals, and the order is untested."
        if shared:
            yield (
                f"Different entries share the name {listed(shared)}. Each is listed, with a hash "
                "of its code and settings; for a selector, that covers its portfolio."
            )
        if len({run.code for run in runs}) > 1:
            yield "These runs used different builds of one version of sage-bench."


def merge(runs: list[Run]) -> list[Board]:
    """One board for each protocol and set of seeds, in the order of `runs`."""
    groups: list[list[Run]] = []
    for run in runs:
        fitting = (group for group in groups if not any(map(run.differences, group)))
        if (group := next(fitting, None)) is None:
            groups.append(group := [])
        group.append(run)
    boards = [board for group in groups for board in _boards(group)]
    firsts: dict[str, list[Board]] = {}
    for board in boards:
        earlier = firsts.setdefault(board.run.dataset.name, [])
        if earlier:
            board.title += f", board {len(earlier) + 1}"
            board.warnings.insert(0, _apart(board, earlier[0]))
        earlier.append(board)
    return boards


def _boards(runs: list[Run]) -> Iterator[Board]:
    """A track besides the ranked one counts only with the settings of the first run to have it."""
    entrants: dict[str, Entrant] = {}
    settings: dict[str, object] = {}
    for run in runs:
        present = [track for track in TRACKS if track in run.tracks]
        tracks = [t for t in present if settings.setdefault(t, run.settings(t)) == run.settings(t)]
        for system in run.systems:
            entrants.setdefault(system.identity, Entrant(system)).enter(run, system, tracks)
    entered = list(entrants.values())
    own = [e for e in entered if e.system.identity != e.system.name] or entered
    choices = dict.fromkeys(frozenset(entrant.seeds) for entrant in own)
    for seeds in sorted(choices, key=lambda seeds: (seeds != set(runs[0].splits), -len(seeds))):
        yield Board(runs, entered, sorted(seeds))


def _apart(board: Board, first: Board) -> str:
    found = board.run.differences(first.run)
    if board.seeds != first.seeds:
        found.append(f"seeds ({board.seeds}, not {first.seeds})")
    return (
        f"Not ranked with the first board of {first.title}, from which it differs in "
        f"{listed(found or ['its split'])}."
    )
