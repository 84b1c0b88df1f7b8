"""The track's plan, and its scoring: only rows that the checker accepts are shown to a system."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from pydantic import Field, PositiveInt
from torch import nn

from sage_bench.engine.steps import Step
from sage_bench.errors import MethodError
from sage_bench.evaluation.track import Finding, Track
from sage_bench.results import CLEAN, UNDEFENDED, WORST
from sage_bench.threats.constraints.checker import faults
from sage_bench.tracks.evasion.scene import Attempts, Scene, attempt, stage
from sage_bench.tracks.evasion.search import STAGES

if TYPE_CHECKING:
    from sage_bench.engine.builder import StepBuilder

FILE = "evading-rows.csv"
ADDED = ("dataset", "seed", "system", "attack", "budget", "source_row")


class Evasion(Track):
    max_rows: PositiveInt | None = 10_000
    """Score on a stratified sample of the test rows, benign ones included."""
    queries: int = Field(default=512, gt=0, le=100_000)
    """The effort for each row and level: this many tries, and a gradient start for every 128."""
    save_rows: bool = False
    """Write the rows that pass to `evading-rows.csv`."""

    def plan(self, builder: StepBuilder) -> Iterator[tuple[str, Step]]:
        scene = builder.step(
            "load",
            "constraints",
            stage,
            seed=["stage"],
            data=builder.table,
            split=builder.split,
            rows=builder.rows(["test"], self.max_rows),
            required=len(builder.suite.tracks) == len(builder.suite.datasets) == 1,
        )
        yield UNDEFENDED, builder.step("evaluate", UNDEFENDED, survey, scene=scene)
        searched: dict[str, Step] = {}
        for system, detector in builder.systems(self).items():
            sources = [UNDEFENDED, *([] if system in builder.defenses else builder.suite.portfolio)]
            earlier = [searched[name] for name in dict.fromkeys(sources) if name in searched]
            given: Any = {"detector": detector, "scene": scene}
            searched[system] = builder.step(
                "attack",
                system,
                attempt,
                seed=["attempt"],
                cost=5,
                queries=self.queries,
                earlier=earlier,
                **given,
            )
            given |= {"attempts": searched[system], "save_rows": self.save_rows}
            yield system, builder.step("evaluate", system, score, seed=["score"], cost=0.3, **given)


def survey(scene: Scene | str) -> Finding:
    if isinstance(scene, str):
        return Finding(details={"skipped": scene})
    return Finding(
        details={"levels": scene.rules.levels, "controlled": list(scene.rules.controlled)}
    )


def score(
    detector: nn.Module, scene: Scene | str, attempts: Attempts | None, save_rows: bool
) -> Finding:
    if isinstance(scene, str) or attempts is None:
        return Finding()
    judge, real, x = scene.judge(detector), scene.frame, scene.malicious.x
    clean = judge.answers(torch.cat([scene.harmless.x, x])).cpu().numpy()
    found = Finding(details={"queries": attempts.queries, "random": judge.random})
    found.records.append({"attack": CLEAN, "eps": 0.0} | _scores(scene, clean))
    room, saved = scene.room(-1, torch.arange(len(real))), []
    for level, budget in enumerate(scene.rules.levels):
        rows = room.frame(real, attempts.points[level][:, scene.twin])
        if (broken := faults(scene.rules, real, rows, level).any()).any():
            raise MethodError(f"The search gave a row that breaks {broken.idxmax()!r}.")
        answers = judge.answers(torch.from_numpy(scene.space.encode(rows)).to(x)).cpu().numpy()
        passing = (answers == scene.benign).mean(0) >= 0.5
        stages = attempts.stages[level, scene.twin].numpy()
        found.records.append(
            {"attack": WORST, "eps": None, "budget": budget}
            | _scores(scene, np.hstack([clean[:, : len(scene.harmless)], answers]))
            | _changes(scene, rows, passing, stages)
        )
        saved.append(_table(scene, rows, stages, budget)[passing])
    if save_rows:
        found.tables[FILE] = pd.concat(saved, ignore_index=True)
    return found


def _scores(scene: Scene, answers: np.ndarray) -> dict[str, Any]:
    """From each draw's answers to the benign and then the malicious rows."""
    rows = scene.rows
    malicious = rows.y.cpu().numpy() != scene.benign
    ordered, kinds = np.empty_like(answers), np.full(len(rows), None)
    ordered[:, malicious.argsort(kind="stable")], kinds[malicious] = answers, scene.kinds
    by_class = {
        kind: {"rows": int((kinds == kind)[: rows.held_out].sum())}
        | rows.rate("detection_rate", ordered, kinds == kind)
        for kind in sorted(set(scene.kinds))
    }
    counted = {"malicious_rows": int(malicious[: rows.held_out].sum()), "by_class": by_class}
    return rows.scores(ordered) | counted


def _changes(
    scene: Scene, rows: pd.DataFrame, passing: np.ndarray, stages: np.ndarray
) -> dict[str, Any]:
    """How many rows pass only because they were changed, and of those, how many changed what."""
    controlled = list(scene.rules.controlled)
    changed = (rows[controlled].astype(float) - scene.frame[controlled].astype(float)).abs() > 0
    evading = passing & changed.any(axis=1).to_numpy()
    return {
        "evasions": int(evading.sum()),
        "changed": {name: int(count) for name, count in changed[evading].sum().items()},
        "found_by": {s: int((stages[evading] == i).sum()) for i, s in enumerate(STAGES) if i},
    }


def _table(scene: Scene, rows: pd.DataFrame, stages: np.ndarray, budget: str) -> pd.DataFrame:
    """Whole numbers are written as such, and the dataset keeps any column named like ours."""
    numbers = rows.select_dtypes("floating")
    whole = ((numbers % 1 == 0) & (numbers.abs() < 2**53) | numbers.isna()).all()
    table = rows.astype(dict.fromkeys(whole.index[whole], "Int64"))
    table = table.rename(columns={name: f"{name} (as read)" for name in ADDED})
    source = scene.malicious.source.cpu().numpy()
    return table.assign(attack=np.array(STAGES)[stages], budget=budget, source_row=source)
