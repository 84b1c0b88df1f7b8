"""Looking scores up in results, so that only like is ever averaged or compared with like."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from sage_bench.errors import InputError
from sage_bench.report.declared import HINDSIGHT, Report
from sage_bench.report.stats import Estimate, ordered, rate_of, winner
from sage_bench.results import (
    CEILING,
    CLEAN,
    ORACLE,
    RESERVED,
    UNDEFENDED,
    WORST,
    DatasetInfo,
    Part,
    Record,
    Results,
)

REFERENCES = (ORACLE, CEILING)
CONSTANT = "constant"
RANKING = "balanced_accuracy"
"""The score that ranks systems which are attacked themselves."""
DETECTION, FALSE_ALARMS = RATES = "detection_rate", "false_alarm_rate"
ALARM_ACCURACY = "alarm_accuracy"
"""The mean of the detection rate and of one less the false-alarm rate."""
PROVEN = "certified_detection_rate"
AT_TARGET = "detection_at_target"
"""The detection rate at the main level, of systems that stand at one false-alarm target."""
FEWEST_ROWS = 50
"""A rate that rests on fewer distinct rows is withheld."""
DAMAGE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
METRICS = {
    "macro_f1": "macro-F1",
    "eq5": "Eq. 5",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "certified_accuracy": "certified accuracy",
    "certified_balanced_accuracy": "certified balanced accuracy",
    "detection_rate": "detection rate",
    PROVEN: "proven detection rate",
    AT_TARGET: "detection rate",
    "false_alarm_rate": "false-alarm rate",
    ALARM_ACCURACY: "balanced accuracy of attack against benign",
}

Condition = tuple[str, float | None, str | None]
"""An attack, its epsilon, and the name of its budget."""


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """Loading checks only the fields that all results share; a fault in the rest shows in use."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    except DAMAGE as error:
        raise InputError(f"{source} is damaged: {type(error).__name__}: {error}") from error


def field(part: Part | None, name: str) -> Any:
    """A declared or an added field, or None."""
    if part is None:
        return None
    return vars(part)[name] if name in vars(part) else (part.model_extra or {}).get(name)


def metric_name(metric: str) -> str:
    return METRICS.get(metric, metric.replace("_", " "))


def declared(results: Results) -> Report:
    return Report(results.suite.get("report", {}), "suite: [report]")


def entry(results: Results, kind: str, name: str) -> dict[str, Any]:
    """The suite's entry of this name in the list `kind`."""
    return next((e for e in results.suite.get(kind, []) if e["name"] == name), {})


def row_name(system: str) -> str:
    return f"{system} (reference)" if system in REFERENCES else system


def standing(results: Results, dataset: DatasetInfo) -> str:
    """Why these rows get no verdict: "synthetic" or "sample". Empty if they get one."""
    if dataset.synthetic:
        return "synthetic"
    kept = entry(results, "datasets", dataset.name).get("max_rows") or dataset.rows_read
    partial = dataset.partition is None and dataset.official_rows is not None
    return "sample" if partial or dataset.sample or kept < dataset.rows_read else ""


def label(results: Results, dataset: DatasetInfo) -> str:
    """A dataset's name, which always says if it is synthetic or a sample."""
    mark = standing(results, dataset)
    if mark == dataset.name:
        return f"{mark} data"
    return f"{dataset.name} ({mark})" if mark else dataset.name


class Scores:
    """One track's records on one dataset."""

    def __init__(
        self, results: Results, dataset: DatasetInfo, track: str, seeds: Iterable[int] = ()
    ):
        self.results, self.dataset, self.track = results, dataset, track
        self.label, self.standing = label(results, dataset), standing(results, dataset)
        self.settings: dict[str, Any] = results.suite.get("tracks", {}).get(track, {})
        """The suite's `[tracks.<track>]`."""
        here = (dataset.name, track)
        self.records = [r for r in results.records if (r.dataset, r.track) == here]
        self.details = {
            (d.system, d.seed): d for d in results.details if (d.dataset, d.track) == here
        }
        self._records: dict[tuple[str, int, Condition], Record] = {}
        reached: dict[Condition, set[int]] = {}
        for record in self.records:
            condition = (record.attack, record.eps, field(record, "budget"))
            reached.setdefault(condition, set()).add(record.seed)
            key = (record.system, record.seed, condition)
            if self._records.setdefault(key, record) is not record:
                raise InputError(
                    f"The results score {record.system!r} twice under {record.attack!r} on "
                    f"{dataset.name!r}, seed {record.seed}."
                )
        self.seeds = sorted(seeds or {record.seed for record in self.records})
        self.systems = _distinct(record.system for record in self.records)
        self.conditions = [c for c, seeds in reached.items() if len(seeds) == len(self.seeds)]
        """What was measured with every seed. An attack that failed with one counts with none."""
        self.attacks = _distinct(attack for attack, _, _ in self.conditions if attack != CLEAN)
        self.epsilons = sorted({eps for _, eps, _ in self.conditions if eps})
        norm = "L2 " * (self.settings.get("norm") == "l2")
        self.eps_titles = [f"{norm}eps {eps:g}" for eps in self.epsilons]
        self.budgets = _distinct(budget for _, _, budget in self.conditions if budget)

    @property
    def metric(self) -> str:
        """The score by which the track says that it ranks."""
        return about.metric if (about := self.results.tracks.get(self.track)) else RANKING

    @property
    def main_budget(self) -> str | None:
        """The level by which the track ranks."""
        named = (field(self.details.get((UNDEFENDED, seed)), "main") for seed in self.seeds)
        return next(filter(None, named), None)

    @property
    def evasion_metric(self) -> str:
        """Stored results from before there was an operating point rank by both rates."""
        return AT_TARGET if self.main_budget else ALARM_ACCURACY

    @cached_property
    def listed(self) -> list[str]:
        """The systems, less the variants in the suite's ablations, which stay out of rankings."""
        variants = declared(self.results).variants
        return [system for system in self.systems if system not in variants]

    def of(
        self,
        system: str,
        metric: str,
        attack: str | None = None,
        eps: float | None = None,
        budget: str | None = None,
    ) -> Estimate | None:
        """A score by seed, averaged over whatever is not given, but never over clean rows.

        None if the system lacks any of those records, so two estimates are always comparable, and
        for a rate that is withheld.
        """
        if metric == AT_TARGET:
            metric, budget = DETECTION, None if attack == CLEAN else self.main_budget
        system = self.best_member(metric) if system == HINDSIGHT not in self.systems else system
        chosen = [
            c
            for c in self.conditions
            if (c[0] == attack if attack else c[0] != CLEAN)
            and eps in (None, c[1])
            and budget in (None, c[2])
        ]
        records = [[self._records.get((system, s, c)) for c in chosen] for s in self.seeds]

        def read(name: str) -> Estimate | None:
            return _estimate([[field(record, name) for record in own] for own in records])

        if metric == ALARM_ACCURACY:
            caught, alarms = map(read, RATES)
            found = caught and alarms and Estimate((caught.values + 1 - alarms.values) / 2)
        elif metric == PROVEN and self.is_withheld(DETECTION):
            return None
        elif (found := read(metric)) and metric in RATES:
            if self.is_withheld(metric) or (metric == DETECTION and self._overstates(attack)):
                return None
            stated = [field(record, f"{metric}_interval") for own in records for record in own]
            found = rate_of(found.values, stated)
        return found and replace(found, grain=1 / self.records[0].rows)

    def distinct(self, rate: str) -> int | None:
        """The fewest distinct rows that a rate rests on with any seed."""
        return self._distinct_rows[rate]

    @cached_property
    def _distinct_rows(self) -> dict[str, int | None]:
        counts = {rate: [field(r, f"{rate}_distinct") for r in self.records] for rate in RATES}
        return {rate: min(filter(None, found), default=None) for rate, found in counts.items()}

    def is_withheld(self, metric: str) -> bool:
        return metric in RATES and (self.distinct(metric) or FEWEST_ROWS) < FEWEST_ROWS

    def _overstates(self, attack: str | None) -> bool:
        """Stored results that count no distinct rows had no search towards benign."""
        searched = len(self.dataset.classes) == 2 or self.distinct(DETECTION) or self.budgets
        return attack != CLEAN and WORST in self.attacks and not searched

    def best_member(self, metric: str) -> str:
        """The member of the portfolio with the best average on these very rows."""
        members = self.results.suite.get("portfolio", [])
        return next(iter(ordered({member: self.of(member, metric) for member in members})), "")

    def helped_by(self, system: str, metric: str) -> list[str]:
        """The replayed attacks under which a system's printed score is above its clean one."""
        clean = self.of(system, metric, CLEAN)
        found = {a: self.of(system, metric, a) for a in self.attacks if a != WORST and clean}
        least = round(clean.mean, 1) if clean else 0
        return [name for name, score in found.items() if score and round(score.mean, 1) > least]

    def lowest(self, system: str) -> Estimate | None:
        """The track's own metric under the attack that harms a system most, or with none, clean.

        An average over attacks would reward a system for those that cannot reach it.
        """
        found = {a: self.of(system, self.metric, a) for a in self.attacks or [CLEAN]}
        return None if None in found.values() else list(ordered(found).values())[-1]

    def by_eps(self, system: str, metric: str) -> list[Estimate | None]:
        return [self.of(system, metric, eps=eps) for eps in self.epsilons]

    def detail(self, system: str, key: str, digits: int = 3) -> Estimate | None:
        """A number from the system's details, such as its latency."""
        found = _estimate([[field(self.details.get((system, s)), key)] for s in self.seeds])
        return found and replace(found, scale=1, digits=digits)

    def flags(self, system: str) -> list[str]:
        """Every flag that the system raised, with any seed."""
        return sorted(self._flags.get(system, ()))

    @cached_property
    def _flags(self) -> dict[str, set[str]]:
        raised: dict[str, set[str]] = {}
        for record in self.records:
            raised.setdefault(record.system, set()).update(field(record, "flags") or ())
        return raised

    def is_ranked(self, system: str) -> bool:
        """Reference lines are not, nor is a system that gives every row one answer."""
        return system not in REFERENCES and CONSTANT not in self.flags(system)

    def marked(
        self, systems: Iterable[str], metric: str, attack: str | None = None
    ) -> dict[str, Estimate | None]:
        """The scores by system, with the winner in bold if these data can name one.

        A system that an attack helps never wins, and none does under that attack.
        """
        scores = {system: self.of(system, metric, attack) for system in systems}
        twice = HINDSIGHT in scores and self.best_member(metric) in scores
        rivals = {n: s for n, s in scores.items() if n not in (*REFERENCES, *[HINDSIGHT] * twice)}
        best = None if self.standing else winner(rivals)
        if best and attack != CLEAN:
            helped = {system: self.helped_by(system, metric) for system in rivals}
            best = None if helped[best] or any(attack in a for a in helped.values()) else best
        best = best if best and best != HINDSIGHT and self.is_ranked(best) else None
        return {name: s and replace(s, bold=name == best) for name, s in scores.items()}

    def ranking(self, metric: str) -> dict[str, Estimate | None]:
        """Each listed system's average: reference lines, then the best first, then the unranked."""
        averages = self.marked(self.listed, metric)
        order = sorted(
            ordered(averages) | averages, key=lambda s: (s not in REFERENCES, not self.is_ranked(s))
        )
        return {system: averages[system] for system in order}


def by_track(results: Results) -> dict[str, list[Scores]]:
    """For each track that has records, its scores on each dataset."""
    found = {
        track: [Scores(results, dataset, track) for dataset in results.datasets]
        for track in _distinct(record.track for record in results.records)
    }
    kept = {track: [s for s in scores if s.records] for track, scores in found.items()}
    return {track: scores for track, scores in kept.items() if scores}


def every_system(results: Results) -> list[str]:
    """In one order for the whole report, so that each keeps its colour from figure to figure."""
    return _distinct(record.system for record in results.records if record.system not in RESERVED)


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _estimate(cells: list[list[Any]]) -> Estimate | None:
    if not cells or not cells[0] or any(None in row for row in cells):
        return None
    values = np.array(cells)
    if values.ndim != 2 or values.dtype.kind not in "if" or not np.isfinite(values).all():
        raise InputError(f"The results hold {cells[0][0]!r:.60} among scores that must be numbers.")
    return Estimate(values.mean(1))
