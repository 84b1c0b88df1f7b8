"""From a battery's verdict to records."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import Tensor

from sage_bench import metrics
from sage_bench.results import CLEAN, WORST
from sage_bench.tracks.worst_case.battery import Verdict
from sage_bench.tracks.worst_case.effort import Effort
from sage_bench.tracks.worst_case.flags import flags
from sage_bench.tracks.worst_case.sampling import Sample


def records(verdict: Verdict, rows: Sample, effort: Effort) -> list[dict[str, Any]]:
    """The clean record, then the worst case at each epsilon."""
    arena, y = verdict.arena, rows.y.cpu().numpy()
    system, classes = arena.system, len(rows.population)

    def answers(points: Tensor, known: Tensor) -> np.ndarray:
        """`(draws, n)`. The draws that chose a point have no say in its score."""
        drawn = system.ask(points, system.draws).argmax(2) if system.random else known[None]
        return drawn.cpu().numpy()

    def confusion(drawn: np.ndarray) -> np.ndarray:
        matrix = metrics.confusion(y, drawn, classes)
        return matrix / len(drawn) if len(drawn) > 1 else matrix

    held = answers(arena.x, arena.clean_answer)
    stage = np.zeros_like(y)
    raised = flags(verdict, confusion(held), effort)
    found = [{"attack": CLEAN, "eps": 0.0} | _scores(confusion(held), rows) | {"flags": raised}]
    for level, threat in enumerate(arena.threats):
        drawn = answers(arena.points[level], arena.answer[level])
        # Where fresh draws happen to favour a class, the attacker keeps its earlier points.
        harms = (confusion(drawn).diagonal() <= confusion(held).diagonal())[y]
        held = np.where(harms, drawn, held)
        stage = np.where(harms, arena.stage[level].cpu().numpy(), stage)
        broken = np.bincount(stage, (held != y).mean(0), len(arena.stages)).round().astype(int)
        certified: tuple[float | None, float | None] = None, None
        if verdict.proven is not None:
            proven = verdict.proven[level].cpu().numpy()
            certified = rows.accuracies(np.bincount(y[proven], minlength=classes))
        found.append(
            {"attack": WORST, "eps": threat.eps}
            | _scores(confusion(held), rows)
            | {
                "certified_accuracy": certified[0],
                "certified_balanced_accuracy": certified[1],
                "broken": dict(zip(arena.stages, broken.tolist(), strict=True)),
                "flags": raised,
                "battery": effort.battery,
            }
        )
    return found


def _scores(matrix: np.ndarray, rows: Sample) -> dict[str, Any]:
    """Scores count each class by its share of the test rows; `confusion` counts sampled rows."""
    accuracy, balanced = rows.accuracies(matrix.diagonal())
    return metrics.summarise(matrix * rows.weights[:, None], rows.benign) | {
        "rows": len(rows),
        "accuracy": accuracy,
        "balanced_accuracy": balanced,
        "confusion": matrix.tolist(),
    }
