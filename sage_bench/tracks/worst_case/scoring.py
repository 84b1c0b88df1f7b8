"""From a battery's verdict to records."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import Tensor

from sage_bench.evaluation import metrics
from sage_bench.evaluation.sample import Sample
from sage_bench.results import CLEAN, WORST
from sage_bench.tracks.worst_case.arena import Arena
from sage_bench.tracks.worst_case.battery import Verdict
from sage_bench.tracks.worst_case.effort import Effort
from sage_bench.tracks.worst_case.flags import flags


def records(verdict: Verdict, rows: Sample, effort: Effort) -> list[dict[str, Any]]:
    """The clean record, then the worst case at each epsilon."""
    arena, y = verdict.arena, rows.y.cpu().numpy()
    system, tested = arena.system, slice(rows.held_out)

    def answers(points: Tensor, known: Tensor) -> np.ndarray:
        """`(draws, n)`. The draws that chose a point have no say in its score."""
        drawn = system.ask(points, system.draws).argmax(2) if system.random else known[None]
        return drawn.cpu().numpy()

    held = answers(arena.x, arena.clean_answer)
    stage = np.zeros_like(y)
    raised = flags(verdict, rows.confusion(held), effort)
    found = [{"attack": CLEAN, "eps": 0.0} | _scores(held, rows) | {"flags": raised}]
    for level, threat in enumerate(arena.threats):
        drawn = answers(arena.points[level], arena.answer[level])
        # Where fresh draws happen to favour a class, the attacker keeps its earlier points.
        harms = (rows.confusion(drawn).diagonal() <= rows.confusion(held).diagonal())[y]
        held = np.where(harms, drawn, held)
        stage = np.where(harms, arena.stage[level].cpu().numpy(), stage)
        broken = np.bincount(stage[tested], (held != y).mean(0)[tested], len(arena.stages))
        certified: tuple[float | None, float | None] = None, None
        if verdict.proven is not None:
            proven = verdict.proven[level, tested].cpu().numpy()
            certified = _accuracies(np.bincount(y[tested][proven], minlength=rows.classes), rows)
        found.append(
            {"attack": WORST, "eps": threat.eps}
            | _scores(held, rows)
            | {
                "certified_accuracy": certified[0],
                "certified_balanced_accuracy": certified[1],
                "broken": dict(zip(arena.stages, map(round, broken.tolist()), strict=True)),
                "flags": raised,
                "battery": effort.battery,
            }
        )
    return found


def with_evasions(found: list[dict[str, Any]], evasions: Arena, rows: Sample) -> None:
    """Give the attacked records the detection rate that a search towards benign leaves."""
    system = evasions.system
    for record, points in zip(found[1:], evasions.points, strict=True):
        rates = rows.rates(system.ask(points, system.draws).argmax(2).cpu().numpy())
        if rates["detection_rate"] < record["detection_rate"]:
            record.update({key: rates[key] for key in rates if key.startswith("detection_rate")})


def _scores(answers: np.ndarray, rows: Sample) -> dict[str, Any]:
    """Scores count each class by its share of the test rows; `confusion` counts sampled rows."""
    matrix = rows.confusion(answers)
    accuracy, balanced = _accuracies(matrix.diagonal(), rows)
    weights = rows.population / rows.counts.clip(min=1)
    return (
        metrics.summarise(matrix * weights[:, None])
        | {"rows": rows.held_out, "accuracy": accuracy, "balanced_accuracy": balanced}
        | {"confusion": matrix.tolist()}
        | rows.rates(answers)
    )


def _accuracies(right: np.ndarray, rows: Sample) -> tuple[float, float]:
    """Accuracy and balanced accuracy, from how many sampled rows of each class are right."""
    present = rows.counts > 0
    recall = right[present] / rows.counts[present]
    return float(np.average(recall, weights=rows.population[present])), float(recall.mean())
