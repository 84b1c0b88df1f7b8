"""What each replayed attack's successes on the undefended net cost."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from sage_bench.report.blocks import Block, Cell, Table
from sage_bench.report.scores import Scores, field
from sage_bench.report.stats import Estimate


def table(scores: Scores) -> Iterator[Block]:
    here = (scores.dataset.name, scores.track)
    details = [d for d in scores.results.details if (d.dataset, d.track) == here]
    rows: list[list[Cell]] = []
    for attack in scores.attacks:
        costs = list(filter(None, (field(detail, f"cost of {attack}") for detail in details)))
        accepted = _over_seeds([cost["accepted"] for cost in costs], 100, 1) or ""
        for at in zip(*(cost["at"] for cost in costs), strict=True):
            figures = [("success", 100, 1), ("features_changed", 1, 1), ("distance", 1, 3)]
            cells = [_over_seeds([seed[key] for seed in at], *look) for key, *look in figures]
            rows.append([attack, f"{at[0]['eps']:g}", *cells, accepted])
    if rows:
        yield Table(
            f"costs {scores.track} {scores.dataset.name}",
            f"What the attacks cost ({scores.track}), on {scores.label}",
            ["Attack", "eps", "Success (%)", "Features changed", "Distance", "Rows accepted (%)"],
            rows,
            "Success is on the rows that the undefended net had right. Costs are means over the "
            "successes; distance is the largest change of a number, in the units of epsilon. The "
            "last column is the share of real test rows that an attack's mined constraints accept.",
            labels=2,
        )


def _over_seeds(values: list[float | None], scale: int, digits: int) -> Estimate | None:
    known = [value for value in values if value is not None]
    return Estimate(np.array(known, dtype=float), scale, digits) if known else None
