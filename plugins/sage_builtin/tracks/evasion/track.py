"""The track's plan."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pydantic import Field, PositiveInt

import sage_bench as sb
from sage_builtin.tracks.evasion import scoring, thresholds
from sage_builtin.tracks.evasion.problem import attempt, evaded, prepare


class Evasion(sb.SearchTrack):
    """Malicious rows change only as their sender could change them, until they pass as benign."""

    metric = "detection_rate"

    false_alarms: float = Field(default=0.01, gt=0, lt=1)
    """Each system's threshold is set so that this share of benign rows raises an alarm."""
    max_rows: PositiveInt | None = 10_000
    """Attack a stratified sample of the test rows. False alarms are measured on all."""
    queries: int = Field(default=512, gt=0, le=100_000)
    """The effort for each row and level: about this many tries."""
    save_rows: bool = False
    """Write the rows that pass to `evading-rows.csv`."""

    def plan(self, steps: sb.StepBuilder) -> Iterator[tuple[str, sb.Step]]:
        suite = steps.suite
        required = len(suite.tracks) == len(suite.datasets) == 1
        flows = _flows(steps, steps.rows(max_rows=self.max_rows), required)
        yield sb.UNDEFENDED, steps.step("evaluate", sb.UNDEFENDED, scoring.survey, flows=flows)
        added = {entry.name: steps.call(entry) for entry in steps.added_attacks}
        deployed = {e.name for e in suite.defenses if e.on(steps.dataset.name).build().raw}
        searched: dict[str, sb.Step] = {}
        for system, detector in steps.systems.items():
            sources = [sb.UNDEFENDED, *([] if system in steps.defenses else suite.portfolio)]
            earlier = [searched[name] for name in dict.fromkeys(sources) if name in searched]
            given: Any = {"detector": detector, "flows": flows, "test": steps.rows()}
            point = self._operating_point(steps, system, detector)
            search: Any = {"detector": detector, "flows": flows, "seed": ["attempt"], "cost": 5}
            search |= {"queries": self.queries, "earlier": earlier, "added": added}
            searched[system] = steps.step("attack", system, attempt, point=point, **search)
            if system in deployed:
                given["deployed"] = steps.step("attack", system, attempt, point=None, **search)
            given |= {"point": point, "attempts": searched[system], "save_rows": self.save_rows}
            yield (
                system,
                steps.step("evaluate", system, scoring.score, seed=["score"], cost=1, **given),
            )

    def selector_examples(self, steps: sb.StepBuilder) -> sb.SelectorExamples:
        """Selectors choose among members at their operating points, and learn from evasions."""
        sources, members, sets = _selection_rows(steps, withheld=False), {}, []
        search: Any = {"flows": _flows(steps, sources, False), "queries": 1 + self.queries // 4}
        for name, detector in steps.portfolio.items():
            given: Any = {"detector": detector, "rows": sources}
            given["point"] = self._operating_point(steps, name, detector)
            members[name] = steps.step("select", name, thresholds.shifted, **given)
            sets.append(steps.step("attack", name, evaded, seed=["evaded"], **given, **search))
        return sb.SelectorExamples([sources, *sets], sources, members)

    def _operating_point(self, steps: sb.StepBuilder, system: str, detector: sb.Step) -> sb.Step:
        rows = _selection_rows(steps, None if system in steps.defenses else True)
        given: Any = {"detector": detector, "rows": rows, "false_alarms": self.false_alarms}
        return steps.step("evaluate", system, thresholds.calibrate, seed=["calibrate"], **given)


def _selection_rows(steps: sb.StepBuilder, withheld: bool | None) -> sb.Step:
    given: Any = {"split": steps.split, "withheld": withheld, "device": steps.device}
    return steps.step("load", "selection", thresholds.selection_rows, seed=["withhold"], **given)


def _flows(steps: sb.StepBuilder, rows: sb.Step, required: bool) -> sb.Step:
    given: Any = {"data": steps.table, "split": steps.split, "rows": rows, "required": required}
    return steps.step("load", "constraints", prepare, seed=["stage"], **given)
