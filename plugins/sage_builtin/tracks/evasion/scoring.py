"""Scoring a search. Only rows that their region's own judge accepts are shown to a system."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.tracks.evasion import account
from sage_builtin.tracks.evasion.problem import Attempts, Flows
from sage_builtin.tracks.evasion.thresholds import DRAWS, OperatingPoint

FILE = "evading-rows.csv"
DETECTION, FALSE_ALARMS, PROVEN = "detection_rate", "false_alarm_rate", "certified_detection_rate"


@dataclass(frozen=True)
class Outcome:
    """All scored rows after the search at one level. Benign ones are as they were."""

    region: sb.RawRegion
    point: Tensor
    changed: pd.DataFrame
    """The malicious rows, raw."""
    x: Tensor
    scores: Tensor
    """`(draws, n, classes)`."""


def survey(flows: Flows | str) -> sb.Finding:
    """The levels, and at each the share of the malicious rows in which some feature can move."""
    if isinstance(flows, str):
        return sb.Finding(details={"skipped": flows})
    movable = []
    for level in range(len(flows.levels)):
        region = flows.problem.region(level, flows.first_copy)
        moves = (region.box.lo < region.box.hi).any(1).cpu() & (region.low < region.high).any(0)
        movable.append(moves.double().mean().item())
    return sb.Finding(
        details={"levels": flows.levels, "movable": movable, "main": flows.levels[flows.main]}
    )


@torch.no_grad()
def score(
    detector: nn.Module,
    flows: Flows | str,
    test: sb.Sample,
    point: OperatingPoint | None,
    attempts: Attempts | None,
    save_rows: bool = False,
    deployed: Attempts | None = None,
) -> sb.Finding:
    """`test` are all test rows. `deployed` is a search against the detector's own answers."""
    if isinstance(flows, str) or attempts is None or point is None:
        return sb.Finding()
    judge, rows, saved = Judge(detector, flows, test), flows.rows, []
    found = sb.Finding(details={"queries": attempts.queries, "random": judge.system.random})
    common = judge.false_alarms(point.threshold) | {"threshold": point.threshold}
    answers = judge.answers(judge.clean, point.threshold)
    record = {"attack": sb.CLEAN, "eps": 0.0} | judge.rates(answers) | common
    found.records.append(record | {"threshold_rows": point.rows})
    found.attacked.append(sb.Attacked.of(record, rows, rows.x, answers))
    for level, outcome in enumerate(judge.outcomes(attempts)):
        answers = judge.answers(outcome.scores, point.threshold)
        passes = (answers[:, judge.malicious] == rows.benign).mean(0)
        stage = np.array(attempts.stages)[attempts.stage[level, flows.first_copy].numpy()]
        evading = (passes >= 0.5) & (outcome.point != outcome.region.start).any(0).numpy()
        record = {"attack": sb.WORST, "eps": None, "budget": flows.levels[level]}
        record |= judge.rates(answers) | common | judge.proven(level, point.threshold, answers)
        record |= account.of(outcome.region, outcome.point, evading)
        record["found_by"] = {s: int((stage[evading] == s).sum()) for s in attempts.stages[1:]}
        found.records.append(record)
        found.attacked.append(sb.Attacked.of(record, rows, outcome.x, answers))
        if level == flows.main:
            found.details["curve"] = judge.curve(point, level, outcome)
        if save_rows:
            told = {"attack": stage, "budget": flows.levels[level]}
            told["source_row"] = rows.source[flows.malicious].cpu().numpy()
            table = account.table(outcome.changed, outcome.region, outcome.point, told)
            saved.append(table[passes >= 0.5])
    if deployed is not None:
        attacked = (outcome.scores for outcome in judge.outcomes(deployed))
        for record, scores in zip(found.records, [judge.clean, *attacked], strict=True):
            record["deployed"] = judge.detection(judge.answers(scores, None)) | judge.false_alarms(
                None
            )
    if save_rows:
        found.tables[FILE] = pd.concat(saved, ignore_index=True)
    return found


class Judge:
    """One system's scores for the rows, and their rates at any threshold."""

    def __init__(self, detector: nn.Module, flows: Flows, test: sb.Sample):
        assert flows.rows.benign is not None
        self.detector, self.flows, self.rows, self.test = detector, flows, flows.rows, test
        self.benign, self.malicious = flows.rows.benign, flows.malicious.cpu().numpy()
        self.system = sb.System(detector, self.rows.x[:: 1 + len(self.rows) // 512], DRAWS)
        self.boxes = [region.outer_box() for region in flows.problem.exact]
        self.clean = self._ask(self.rows.x)
        self.harmless = (test.y == self.benign).cpu().numpy()
        self.background = self._ask(test.x)[:, test.y == self.benign]

    def _ask(self, x: Tensor) -> Tensor:
        return self.system.ask(x, self.system.draws)

    def outcomes(self, attempts: Attempts) -> Iterator[Outcome]:
        flows = self.flows
        for level, points in enumerate(attempts.points):
            region, point = (
                flows.problem.region(level, flows.first_copy),
                points[:, flows.first_copy],
            )
            if (broken := region.faults(flows.frame, point).any()).any():
                raise sb.MethodError(f"The search gave a row that breaks {broken.idxmax()!r}.")
            changed, x, scores = (
                region.frame(flows.frame, point),
                self.rows.x.clone(),
                self.clean.clone(),
            )
            x[flows.malicious] = torch.from_numpy(region.space.encode(changed)).to(x)
            scores[:, flows.malicious] = self._ask(x)[:, flows.malicious]
            yield Outcome(region, point, changed, x, scores)

    def answers(self, scores: Tensor, threshold: float | None) -> np.ndarray:
        """`(draws, n)`. Without a threshold, the detector's own."""
        scores = scores if threshold is None else sb.decided(scores, self.benign, threshold)
        return scores.argmax(2).cpu().numpy()

    def detection(self, answers: np.ndarray, name: str = DETECTION) -> dict[str, Any]:
        unscored = self.rows.unscored.sum() - self.rows.unscored[self.benign]
        return self.rows.rate(name, answers, self.malicious, unscored)

    def false_alarms(self, threshold: float | None) -> dict[str, Any]:
        answers = np.full((len(self.background), len(self.test)), self.benign)
        answers[:, self.harmless] = self.answers(self.background, threshold)
        return self.test.rate(FALSE_ALARMS, answers, self.harmless, self.test.unscored[self.benign])

    def rates(self, answers: np.ndarray) -> dict[str, Any]:
        rows, kinds = self.rows, self._kinds
        by_class = {
            kind: {"rows": int((kinds == kind)[: rows.held_out].sum())}
            | rows.rate(DETECTION, answers, kinds == kind)
            for kind in sorted(set(self.flows.kinds))
        }
        counted = {"malicious_rows": int(self.malicious[: rows.held_out].sum())}
        return rows.scores(answers) | counted | {"by_class": by_class}

    @property
    def _kinds(self) -> np.ndarray:
        kinds = np.full(len(self.rows), None)
        kinds[self.malicious] = self.flows.kinds
        return kinds

    def proven(self, level: int, threshold: float, answers: np.ndarray) -> dict[str, Any]:
        """The share of malicious flows that is detected throughout the outer box."""
        if (held := self._held(level, threshold)) is None:
            return {PROVEN: None}
        if ((answers == self.benign) & (held != self.benign)).any():
            raise sb.MethodError("An attack broke a proven row, so a proof does not hold.")
        kinds = self._kinds
        by_class = {
            kind: self.rows.rate(PROVEN, held, kinds == kind).get(PROVEN)
            for kind in sorted(set(self.flows.kinds))
        }
        return {PROVEN: self.detection(held, PROVEN)[PROVEN], "certified_by_class": by_class}

    def _held(self, level: int, threshold: float) -> np.ndarray | None:
        """As answers: benign for each row that is not proven."""
        box = self.boxes[level]
        if (proven := sb.certify_detection(self.detector, box, self.benign, threshold)) is None:
            return None
        answers = np.full(len(self.rows), self.benign)
        answers[self.malicious] = self.benign + proven.cpu()[self.flows.first_copy].numpy()
        return answers

    def curve(self, point: OperatingPoint, level: int, outcome: Outcome) -> dict[str, Any]:
        """Rates at other thresholds. The search stops at the system's own, so it has no say on
        lower ones."""

        def rate(answers: np.ndarray | None) -> float | None:
            return None if answers is None else self.detection(answers)[DETECTION]

        return {
            "false_alarms": [self.false_alarms(t).get(FALSE_ALARMS) for t in point.curve],
            "clean": [rate(self.answers(self.clean, t)) for t in point.curve],
            "attacked": [
                rate(self.answers(outcome.scores, t) if t >= point.threshold else None)
                for t in point.curve
            ],
            "proven": [rate(self._held(level, t)) for t in point.curve],
        }
