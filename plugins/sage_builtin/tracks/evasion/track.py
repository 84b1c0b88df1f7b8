"""The track's plan, and its scoring: only rows that the checker accepts are shown to a system."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from pydantic import Field, PositiveInt
from torch import nn

import sage_bench as sb
from sage_builtin.tracks.evasion import account
from sage_builtin.tracks.evasion.problem import DRAWS, Attempts, Flows, attempt, prepare

FILE = "evading-rows.csv"
ADDED = ("dataset", "seed", "system", "attack", "budget", "source_row")


class Evasion(sb.SearchTrack):
    """Malicious rows change only as their sender could change them, until they pass as benign."""

    metric = "detection_rate"

    max_rows: PositiveInt | None = 10_000
    """Score on a stratified sample of the test rows, benign ones included."""
    queries: int = Field(default=512, gt=0, le=100_000)
    """The effort for each row and level: this many tries."""
    save_rows: bool = False
    """Write the rows that pass to `evading-rows.csv`."""

    def plan(self, steps: sb.StepBuilder) -> Iterator[tuple[str, sb.Step]]:
        suite, rows = steps.suite, steps.rows(max_rows=self.max_rows)
        given: Any = {"data": steps.table, "split": steps.split, "rows": rows}
        given["required"] = len(suite.tracks) == len(suite.datasets) == 1
        flows = steps.step("load", "constraints", prepare, seed=["stage"], **given)
        yield sb.UNDEFENDED, steps.step("evaluate", sb.UNDEFENDED, survey, flows=flows)
        added = {entry.name: steps.call(entry) for entry in steps.added_attacks}
        searched: dict[str, sb.Step] = {}
        for system, detector in steps.systems.items():
            sources = [sb.UNDEFENDED, *([] if system in steps.defenses else suite.portfolio)]
            earlier = [searched[name] for name in dict.fromkeys(sources) if name in searched]
            given = {"detector": detector, "flows": flows}
            effort: Any = {"queries": self.queries, "earlier": earlier, "added": added, "cost": 5}
            searched[system] = steps.step(
                "attack", system, attempt, seed=["attempt"], **given, **effort
            )
            given |= {"attempts": searched[system], "save_rows": self.save_rows, "cost": 0.3}
            yield system, steps.step("evaluate", system, score, seed=["score"], **given)


def survey(flows: Flows | str) -> sb.Finding:
    if isinstance(flows, str):
        return sb.Finding(details={"skipped": flows})
    regions = [flows.problem.region(level, flows.first_copy) for level in range(len(flows.levels))]
    shares = [
        (region.box.lo < region.box.hi).any(1)
        & (region.low < region.high).any(0).to(region.x.device)
        for region in regions
    ]
    movable = [share.double().mean().item() for share in shares]
    return sb.Finding(details={"levels": flows.levels, "movable": movable})


@torch.no_grad()
def score(
    detector: nn.Module, flows: Flows | str, attempts: Attempts | None, save_rows: bool
) -> sb.Finding:
    if isinstance(flows, str) or attempts is None:
        return sb.Finding()
    rows, real, saved = flows.rows, flows.frame, []
    system = sb.System(detector, rows.x[:: 1 + len(rows) // 512], DRAWS)
    clean, malicious = system.answers(rows.x).cpu().numpy(), flows.malicious.cpu().numpy()
    found = sb.Finding(details={"queries": attempts.queries, "random": system.random})
    found.records.append({"attack": sb.CLEAN, "eps": 0.0} | _scores(flows, clean))
    found.attacked.append(sb.Attacked.of(found.records[0], rows, rows.x, clean))
    for level, budget in enumerate(flows.levels):
        region = flows.problem.region(level, flows.first_copy)
        changed = region.frame(real, point := attempts.points[level][:, flows.first_copy])
        if (broken := region.faults(real, point).any()).any():
            raise sb.MethodError(f"The search gave a row that breaks {broken.idxmax()!r}.")
        x, answers = rows.x.clone(), clean.copy()
        x[flows.malicious] = torch.from_numpy(region.space.encode(changed)).to(x)
        answers[:, malicious] = system.answers(x[flows.malicious]).cpu().numpy()
        passing = (answers[:, malicious] == rows.benign).mean(0) >= 0.5
        stage = np.array(attempts.stages)[attempts.stage[level, flows.first_copy].numpy()]
        record = {"attack": sb.WORST, "eps": None, "budget": budget} | _scores(flows, answers)
        evading = passing & (point != region.start).any(0).numpy()
        found.records.append(record | account.of(region, point, evading))
        found.records[-1]["found_by"] = {
            s: int((stage[evading] == s).sum()) for s in attempts.stages[1:]
        }
        found.attacked.append(sb.Attacked.of(record, rows, x, answers))
        if save_rows:
            saved.append(
                _table(flows, changed, stage, budget, account.columns(region, point))[passing]
            )
    if save_rows:
        found.tables[FILE] = pd.concat(saved, ignore_index=True)
    return found


def _scores(flows: Flows, answers: np.ndarray) -> dict[str, Any]:
    rows, malicious = flows.rows, flows.malicious.cpu().numpy()
    kinds = np.full(len(rows), None)
    kinds[malicious] = flows.kinds
    by_class = {
        kind: {"rows": int((kinds == kind)[: rows.held_out].sum())}
        | rows.rate("detection_rate", answers, kinds == kind)
        for kind in sorted(set(flows.kinds))
    }
    counted = {"malicious_rows": int(malicious[: rows.held_out].sum()), "by_class": by_class}
    return rows.scores(answers) | counted


def _table(
    flows: Flows, rows: pd.DataFrame, stage: np.ndarray, budget: str, edits: dict[str, Any]
) -> pd.DataFrame:
    """Whole numbers are written as such, and the dataset keeps any column named like ours."""
    numbers = rows.select_dtypes("floating")
    whole = ((numbers % 1 == 0) & (numbers.abs() < 2**53) | numbers.isna()).all()
    table = rows.astype(dict.fromkeys(whole.index[whole], "Int64"))
    table = table.rename(columns={name: f"{name} (as read)" for name in (*ADDED, *edits)})
    source = flows.rows.source[flows.malicious].cpu().numpy()
    return table.assign(attack=stage, budget=budget, source_row=source, **edits)
