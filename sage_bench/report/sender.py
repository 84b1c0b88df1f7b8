"""What the attacker of the evasion track may do, and what its evasions took."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from sage_bench.report.blocks import Block, Cell, Table, Text, listed
from sage_bench.report.scores import Scores, field
from sage_bench.report.stats import Estimate, number
from sage_bench.results import UNDEFENDED

CHECKED = {
    "packets": "was checked against the meter itself, on edited packets, and against these rows",
    "source": "was checked only against the meter's source and these rows, not against packets",
    "rows": "was checked only against these rows, not against packets",
}
ENDS = {"source": "the end that opens a flow", "both": "both ends of a flow, on one budget"}


def section(scores: Scores) -> Iterator[Block]:
    stated = field(scores.dataset, "constraints") or {}
    if "meter" in stated:
        yield from _sender(scores, stated)
    elif stated:
        yield _controlled(scores, stated)
    if relations := field(scores.dataset, "relations"):
        left_out = " A formula that too few meet is left out, and its column is unexplained."
        yield Table(
            f"relations {scores.dataset.name}",
            f"Real rows that meet each relation, on {scores.label}",
            ["Relation", "Rows", "Met (%)"],
            [
                [
                    r["relation"] + " (left out)" * (not r.get("used", True)),
                    r["rows"],
                    _floored(r["share"]),
                ]
                for r in relations
                if "meter" not in stated or r["share"] < 1
            ]
            or [[f"All {len(relations)} formulas", max(r["rows"] for r in relations), _floored(1)]],
            "Of the rows read that have its cells."
            + (
                f" Formulas that every row meets are in results.json.{left_out}"
                if "meter" in stated
                else " A row that breaks one is held to the others."
            ),
        )


def movable(scores: Scores) -> dict[str, float]:
    """At each level, the share of the malicious rows in which some feature can move."""
    found = [field(scores.details.get((UNDEFENDED, seed)), "movable") for seed in scores.seeds]
    return dict(zip(scores.budgets, np.mean(found, 0), strict=False)) if all(found) else {}


def _sender(scores: Scores, stated: dict[str, Any]) -> Iterator[Block]:
    def amount(budget: dict[str, Any], key: str) -> str:
        if budget[key] == "any":
            return "any"
        share = f", or {budget['share']:.0%} if more" * bool(budget["share"] and key != "packets")
        return f"{budget[key]:,.12g}{share}"

    shares = movable(scores)
    yield Table(
        f"budgets {scores.dataset.name}",
        f"What the sender may add to a flow, on {scores.label}",
        [
            "Level",
            "Packets",
            "Bytes",
            "Seconds",
            "Spaces out connections",
            "Rows that can move (%)",
        ],
        [
            [
                name,
                *(amount(budget, key) for key in ("packets", "bytes", "seconds")),
                "yes" if budget["spacing"] else "no",
                number(100 * shares[name], 1) if name in shares else None,
            ]
            for name, budget in stated["levels"].items()
        ],
        f"It holds {ENDS[stated['ends']]}, and sets header fields at every level. The last column "
        "is of the malicious rows; one that cannot move is detected through no merit of a system.",
    )
    fixed, unexplained = list(stated["fixed"]), stated["unexplained"]
    said = f"The table of the meter {stated['meter']} {CHECKED[stated['checked']]}. "
    said += f"Edits move {len(stated['moved'])} features"
    said += f", and leave {listed(fixed, 30)} fixed." if fixed else "."
    if untried := stated.get("untried"):
        said += (
            f" Edits can move {listed(untried, 30)}, but not to values that a row determines. "
            "Proofs cover that; attacks leave them alone, which flatters a system that reads them."
        )
    if unexplained:
        said += (
            f" Unexplained: {listed(unexplained, 30)}. Attacks leave these alone, which flatters "
            "a system that reads them, and proofs let them be anything."
        )
    yield Text(said)


def edits(scores: Scores, systems: list[str]) -> Iterator[Block]:
    """The first seed's evasions at the main level, or at the first that has any."""
    rows: list[list[Cell]] = []
    for system in systems:
        own = [r for r in scores.records if (r.system, r.seed) == (system, scores.seeds[0])]
        evaded = [record for record in own if field(record, "edits")]
        main = (record for record in evaded if field(record, "budget") == scores.main_budget)
        if record := next(main, evaded[0] if evaded else None):
            took = field(record, "edits")
            counts = [field(record, "evasions"), took["free"]]
            rows.append(
                [system, field(record, "budget"), *counts, took["cheapest"], took["typical"]]
            )
    if rows:
        yield Table(
            f"evasion edits {scores.dataset.name}",
            f"Edits that pass, on {scores.label}",
            ["System", "Level", "Evasions", "With nothing added", "The cheapest", "A typical one"],
            rows,
            f"Seed {scores.seeds[0]}. An evasion passes only once it is edited. Evasions are "
            "ordered by how many of packets, bytes and time they add, and then by how much; the "
            "typical one is in the middle.",
            labels=2,
        )


def _controlled(scores: Scores, stated: dict[str, Any]) -> Table:
    def budgets(control: dict[str, Any]) -> list[str]:
        own = [b if isinstance(b, str) else f"{b:g}" for b in control["budget"]]
        return own + ["any"] * (len(stated["levels"]) - len(own))

    return Table(
        f"budgets {scores.dataset.name}",
        f"What the sender controls, on {scores.label}",
        ["Feature", "Moves", "On rows where", *stated["levels"]],
        [
            [name, "up" if how["grow"] else "either way", how["when"] or "", *budgets(how)]
            for name, how in stated["controlled"].items()
        ],
        "The most change, in raw units. A feature also keeps to its stated range, or else to "
        "that of the training rows. Derived features are recomputed; all others stay.",
    )


def _floored(share: float) -> Estimate | None:
    """100.00 means every row."""
    return number(np.floor(1e4 * share + 1e-9) / 100, 2)
