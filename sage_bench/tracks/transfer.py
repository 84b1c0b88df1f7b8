"""The paper's protocol: attack the undefended net, and replay the rows on every system."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pydantic import Field, PositiveFloat

from sage_bench.engine.steps import Step
from sage_bench.evaluation import latency
from sage_bench.evaluation.selection import labels_read
from sage_bench.evaluation.stages import Rules, require_moved
from sage_bench.evaluation.track import Track
from sage_bench.results import CLEAN, ORACLE, UNDEFENDED
from sage_bench.tracks import costs
from sage_bench.tracks.replays import oracle, replay

if TYPE_CHECKING:
    from sage_bench.engine.builder import StepBuilder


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

    def plan(self, builder: StepBuilder) -> Iterator[tuple[str, Step]]:
        rows = builder.rows(self.learning_parts if self.same_rows else ["test"], self.max_rows)
        epsilons = sorted(set(self.test_eps))
        replays = {CLEAN: ([0.0], [rows])} | {
            attack.name: (
                epsilons,
                [builder.attacked(attack, e, rows, self.rules) for e in epsilons],
            )
            for attack in builder.attacks
        }
        checks = {
            attack: builder.step("attack", attack, require_moved, rows=rows, eps=eps, sets=sets)
            for attack, (eps, sets) in replays.items()
            if attack != CLEAN
        }
        scored: dict[tuple[str, str], Step] = {}
        for system, detector in builder.systems(self).items():
            cost = 0.04 if system in builder.defenses else 0.4
            for attack, (eps, sets) in replays.items():
                given: Any = {"attack": attack, "eps": eps, "sets": sets}
                given |= {"detector": detector, "check": checks.get(attack)}
                scored[system, attack] = builder.step(
                    "evaluate", system, replay, seed=["replay", attack], cost=cost, **given
                )
                yield system, scored[system, attack]
            yield system, builder.step("evaluate", system, latency.of, detector=detector, rows=rows)
        for entry in builder.attacks:
            given = {"method": builder.call(entry), "name": entry.name, "rules": self.rules}
            given |= {"sample": rows, "eps": epsilons, "sets": replays[entry.name][1]}
            given |= {"detector": builder.defenses[UNDEFENDED], "split": builder.split}
            yield UNDEFENDED, builder.step("evaluate", f"cost of {entry.name}", costs.of, **given)
        for entry in builder.selectors(self):
            choice = builder.choice(entry, self)[1]
            yield entry.name, builder.step("evaluate", entry.name, labels_read, choice=choice)
        if portfolio := builder.portfolio(self):
            for attack, (_, sets) in replays.items():
                members = [scored[name, attack] for name in portfolio]
                given = {"members": members, "sets": sets}
                yield ORACLE, builder.step("evaluate", ORACLE, oracle, **given)
            given = {"members": list(portfolio.values()), "rows": rows}
            yield ORACLE, builder.step("evaluate", ORACLE, latency.of_all, **given)
