from __future__ import annotations

from pydantic import Field

import sage_bench as sb

STARTS = 8


class BranchAndBound(sb.SearchAttack):
    """Search the leaves of each tree ensemble inside the system for a wrong answer.

    For an ensemble on its own this is exact, unless a row runs out of `effort`. A selector may send
    the point to another member, so points near random others of the region are tried too.
    """

    stage = "trees"

    effort: int = Field(default=5_000_000, gt=0, le=100_000_000)
    """The most nodes that one search visits for one row."""

    def attack(self, search: sb.Search) -> None:
        goal = search.system.benign, search.system.threshold
        for trees in search.trees:
            for rows in search.upwards():
                near, effort = rows.x, self.effort
                for _ in range(STARTS):
                    region = rows.box if search.raw else rows.region
                    points, found = trees.counterexamples(region, near, rows.y, *goal, effort)
                    rows[found].offer(points[found])
                    if not (rows := rows[found].remaining()) or rows.threat.norm == "l2":
                        break
                    near, effort = rows.inside(), self.effort // STARTS
