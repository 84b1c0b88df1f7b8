"""The paper's protocol: attack the undefended net, and replay the rows on every system."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import nn

from sage_bench import detectors, metrics
from sage_bench.data.split import Split
from sage_bench.detectors import Routed
from sage_bench.engine.steps import Step
from sage_bench.results import CLEAN, ORACLE, UNDEFENDED
from sage_bench.rows import Rows
from sage_bench.tracks import costs, latency
from sage_bench.tracks.stages import Choice, Rules
from sage_bench.tracks.track import Finding, Track

if TYPE_CHECKING:
    from sage_bench.tracks.bench import Bench


class Transfer(Track, Rules):
    train_eps: PositiveFloat = 0.1
    """Selectors learn from rows attacked at this epsilon."""
    test_eps: list[PositiveFloat] = Field(default=[0.01, 0.2, 0.3], min_length=1, max_length=50)
    """Every system is scored at these."""
    same_rows: bool = False
    """Selectors learn and are scored on attacked copies of the same source rows."""
    rank_per_attack: bool = False
    """Of the members that are right on a row, its label is the best under its own attack."""

    @property
    def rules(self) -> Rules:
        return Rules(**self.model_dump(include=set(Rules.model_fields)))

    @property
    def learning_parts(self) -> list[str]:
        return ["selection", "test"] if self.same_rows else ["selection"]

    def plan(self, bench: Bench) -> Iterator[tuple[str, Step]]:
        rows = bench.rows(self.learning_parts if self.same_rows else ["test"], self.max_rows)
        epsilons = sorted(set(self.test_eps))
        replays = {CLEAN: ([0.0], [rows])} | {
            attack.name: (epsilons, [bench.attacked(attack, e, rows, self.rules) for e in epsilons])
            for attack in bench.attacks
        }
        labels = bench.step("load", "classes", class_labels, split=bench.split)
        scored: dict[tuple[str, str], Step] = {}
        for system, detector in bench.systems(self).items():
            for attack, (eps, sets) in replays.items():
                given: Any = {"attack": attack, "eps": eps, "sets": sets, "labels": labels}
                scored[system, attack] = bench.step(
                    "evaluate", system, replay, draws=[attack], cost=0.2, detector=detector, **given
                )
                yield system, scored[system, attack]
            yield system, bench.step("evaluate", system, latency.of, detector=detector, rows=rows)
        for entry in bench.attacks:
            given = {"method": bench.call(entry), "name": entry.name, "rules": self.rules}
            given |= {"rows": rows, "eps": epsilons, "sets": replays[entry.name][1]}
            given |= {"detector": bench.defenses[UNDEFENDED], "split": bench.split}
            yield UNDEFENDED, bench.step("evaluate", f"cost of {entry.name}", costs.of, **given)
        for entry in bench.selectors(self):
            choice = bench.choice(entry, self)[1]
            yield entry.name, bench.step("evaluate", entry.name, labels_read, choice=choice)
        if portfolio := bench.portfolio(self):
            for attack, (_, sets) in replays.items():
                members = [scored[name, attack] for name in portfolio]
                given = {"members": members, "sets": sets, "labels": labels}
                yield ORACLE, bench.step("evaluate", ORACLE, oracle, **given)
            given = {"members": list(portfolio.values()), "rows": rows}
            yield ORACLE, bench.step("evaluate", ORACLE, latency.of_all, **given)


@dataclass
class Replay(Finding):
    answers: list[np.ndarray] = field(default_factory=list)
    """The system's answers to each set, from which the Oracle picks."""


def class_labels(split: Split) -> tuple[int, int | None]:
    """The number of classes and the benign one, so that scoring need not load the whole split."""
    return len(split.classes), split.benign


def labels_read(choice: Choice) -> Finding:
    counts = {"labels_read": choice.labels_read, "labels_used": len(choice.rows)}
    return Finding(details=counts | {"pool": choice.pool})


def replay(
    detector: nn.Module,
    attack: str,
    eps: list[float],
    sets: list[Rows],
    labels: tuple[int, int | None],
) -> Replay:
    found = Replay()
    for epsilon, rows in zip(eps, sets, strict=True):
        if isinstance(detector, Routed):
            scores = _score_routed(detector, rows, *labels)
        else:
            answers = detectors.predict(detector, rows.x).cpu().numpy()
            found.answers.append(answers.astype(np.int16))
            scores = _score(rows, answers, *labels)
        found.records.append({"attack": attack, "eps": epsilon} | scores)
    return found


def oracle(members: list[Replay], sets: list[Rows], labels: tuple[int, int | None]) -> Finding:
    """Right whenever a member is; otherwise it answers as the set's best member does."""
    found = Finding()
    for i, rows in enumerate(sets):
        y = rows.y.cpu().numpy()
        best = max(members, key=lambda member: member.records[i]["macro_f1"])
        saved = np.any([member.answers[i] == y for member in members], axis=0)
        found.records.append(
            best.records[i] | _score(rows, np.where(saved, y, best.answers[i]), *labels)
        )
    return found


def _score(rows: Rows, answers: np.ndarray, classes: int, benign: int | None) -> dict[str, Any]:
    return metrics.summarise(metrics.confusion(rows.y.cpu(), answers, classes), benign)


@torch.no_grad()
def _score_routed(detector: Routed, rows: Rows, classes: int, benign: int | None) -> dict[str, Any]:
    """Pooled scores, with the paper's Eq. 5 and each member's share. Both are means over draws."""
    asked = [detectors.scores(member, rows.x) for member in detector.members]
    members = len(asked)
    own = torch.stack([scores.log_softmax(1).argmax(1) for scores in asked], 1)
    draws = []
    for _ in range(getattr(detector.router, "draws", 1)):
        weights = detectors.scores(detector.weights, rows.x)
        route = weights.argmax(1)
        if weights.count_nonzero() == len(weights):  # one member a row, so nothing to mix
            answers = own.gather(1, route[:, None])[:, 0]
        else:
            answers = Routed.mix(weights, lambda member, on: asked[member][on]).argmax(1)
        cells = ((route * classes + rows.y) * classes + answers).cpu().numpy()
        routed = np.bincount(cells, minlength=members * classes**2).reshape(-1, classes, classes)
        shares = routed.sum((1, 2)) / len(rows)
        eq5 = sum(s * metrics.macro_f1(m) for s, m in zip(shares, routed, strict=True) if s)
        draws.append(metrics.summarise(routed.sum(0), benign) | {"eq5": eq5, "routes": shares})
    mean = {key: np.mean([draw[key] for draw in draws], axis=0).tolist() for key in draws[0]}
    routes = {name: s for name, s in zip(detector.names, mean["routes"], strict=True) if s}
    return (draws[0] if len(draws) == 1 else mean) | {
        "rows": len(rows),
        "eq5": min(1.0, mean["eq5"]),
        "routes": routes,
    }
