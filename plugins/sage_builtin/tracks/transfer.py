from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pydantic import Field, PositiveFloat

import sage_bench as sb
from sage_builtin.tracks import costs, replays


class Transfer(sb.Track, sb.ThreatSettings):
    """The paper's protocol: attack the undefended net, and replay the rows on every system."""

    metric = "macro_f1"
    default = True

    train_eps: PositiveFloat = 0.1
    """Selectors learn from rows attacked at this epsilon."""
    test_eps: list[PositiveFloat] = Field(default=[0.01, 0.2, 0.3], min_length=1, max_length=50)
    """Every system is scored at these."""
    same_rows: bool = False
    """Selectors learn and are scored on attacked copies of the same source rows."""
    rank_per_attack: bool = False
    """Of the members that are right on a row, its label is the best under its own attack."""

    def selector_training(self) -> sb.SelectorTraining:
        return sb.SelectorTraining(
            eps=self.train_eps,
            parts=["selection", "test"] if self.same_rows else ["selection"],
            max_rows=self.max_rows,
            threat=self._threat,
            rank_per_attack=self.rank_per_attack,
        )

    def plan(self, steps: sb.StepBuilder) -> Iterator[tuple[str, sb.Step]]:
        rows, attacked = self._rows(steps)
        given: Any
        scored: dict[tuple[str, str], sb.Step] = {}
        for system, detector in steps.systems.items():
            cost = 0.04 if system in steps.defenses else 0.4
            for attack, shared in attacked.items():
                given = shared | {"seed": ["replay", attack], "cost": cost, "detector": detector}
                scored[system, attack] = steps.step("evaluate", system, replays.replay, **given)
                yield system, scored[system, attack]
            yield system, steps.latency(system, [detector], rows)
        for entry in steps.attacks:
            given = attacked[entry.name] | {"method": steps.call(entry), "settings": self._threat}
            given |= {
                "sample": rows,
                "detector": steps.defenses[sb.UNDEFENDED],
                "split": steps.split,
            }
            del given["check"]
            yield sb.UNDEFENDED, steps.step("evaluate", f"cost of {entry.name}", costs.of, **given)
        for entry in steps.selectors:
            yield entry.name, steps.labels_read(entry)
        if steps.portfolio:
            for attack, own in attacked.items():
                given = {
                    "members": [scored[m, attack] for m in steps.portfolio],
                    "sets": own["sets"],
                }
                yield sb.ORACLE, steps.step("evaluate", sb.ORACLE, replays.oracle, **given)
            yield sb.ORACLE, steps.latency(sb.ORACLE, list(steps.portfolio.values()), rows)

    def attacked_rows(self, steps: sb.StepBuilder, system: str) -> Iterator[sb.Step]:
        rows, attacked = self._rows(steps)
        for attack, shared in attacked.items():
            given: Any = shared | {"seed": ["replay", attack], "detector": steps.systems[system]}
            yield steps.step("evaluate", system, replays.answered, rows=rows, **given)

    @property
    def _threat(self) -> sb.ThreatSettings:
        return sb.ThreatSettings(**self.model_dump(include=set(sb.ThreatSettings.model_fields)))

    def _rows(self, steps: sb.StepBuilder) -> tuple[sb.Step, dict[str, dict[str, Any]]]:
        """The clean rows, and for them and each attack the arguments of `replay`."""
        parts = self.selector_training().parts if self.same_rows else ["test"]
        rows, eps = steps.rows(parts, self.max_rows), sorted(set(self.test_eps))
        found: dict[str, Any] = {sb.CLEAN: {"attack": sb.CLEAN, "eps": [0.0], "sets": [rows]}}
        for entry in steps.attacks:
            sets = [steps.attacked(entry, epsilon, rows, self._threat) for epsilon in eps]
            given: Any = {"eps": eps, "sets": sets}
            check = steps.step("attack", entry.name, replays.require_moved, rows=rows, **given)
            found[entry.name] = given | {"attack": entry.name, "check": check}
        return rows, found
