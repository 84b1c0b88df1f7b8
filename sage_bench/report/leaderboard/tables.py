"""A board as blocks, which the console, the Markdown page and the web page all show."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sage_bench.report import evasion, worst_case
from sage_bench.report.blocks import Block, Cell, Code, Heading, Table, Text, listed
from sage_bench.report.leaderboard.boards import Board, Row
from sage_bench.report.leaderboard.runs import EVASION
from sage_bench.report.scores import RANKING
from sage_bench.results import CEILING, CLEAN

TITLE = "sage-bench leaderboard"
RULE = (
    "The rank is worst-case balanced accuracy: a row counts only if it survives every attack on "
    "the system itself. Scores are percentages, as the mean over seeds ± half its 95% interval. "
    "Equal scores share a rank (=). Its range covers the places that paired t-tests at 5% leave "
    "open."
)
LEGEND = (
    "Clean is balanced accuracy with no attack. Macro F1 is in the worst case. Certified "
    "accuracy is proven, where the system allows a proof. Transfer is macro-F1 under replayed "
    "attacks. Latency is for one row, on the submitter's machine. No deterministic detector can "
    "exceed the ceiling."
)
SPARE = [
    "Certified (plain)",
    "Macro F1",
    "Latency (ms)",
    "Transfer",
    "Certified (balanced)",
    "Clean",
]


def about(board: Board) -> str:
    data, run = board.run.dataset, board.run
    partition = f"{data.partition} partition, " if data.partition else ""
    return (
        f"Data: {partition}{data.rows_read:,} rows read, hash {data.digest[:12]}, "
        f"{run.protocol['scaling']} scaling. Attacked: {run.scores.records[0].rows:,} test rows at "
        f"epsilon {listed([f'{eps:g}' for eps in run.epsilons])}. "
        f"Seeds: {', '.join(map(str, board.seeds))}."
    )


def ranking(board: Board) -> Table:
    scores, places = board.scores, [row.rank.place for row in board.rows if row.rank]

    def cells(row: Row) -> dict[str, Cell]:
        name, rank = row.name, row.rank
        ends = dict.fromkeys([rank.best, rank.worst] if rank else [])
        return {
            "Rank": f"{rank.place}{'=' * (places.count(rank.place) > 1)}" if rank else "",
            "System": name,
            "Worst case": row.score,
            **({"Rank range": "\N{EN DASH}".join(map(str, ends))} if len(board.seeds) > 1 else {}),
            "Clean": scores.of(name, RANKING, CLEAN) or "",
            "Macro F1": scores.of(name, "macro_f1") or "",
            "Certified (balanced)": scores.of(name, worst_case.PROVEN) or "",
            "Certified (plain)": scores.of(name, "certified_accuracy") or "",
            "Transfer": board.tracks["transfer"].of(name, "macro_f1") or "",
            "Latency (ms)": scores.detail(name, "row_ms") or "",
            "Flags": "reference" if name == CEILING else ", ".join(row.flags),
        }

    rows = [cells(row) for row in board.rows]
    return Table(
        f"ranks {board.title}",
        f"Ranks by worst-case balanced accuracy, on {board.title}",
        list(rows[0]),
        [list(row.values()) for row in rows],
        LEGEND + worst_case.explained(flag for row in board.rows for flag in row.flags),
        labels=2,
        spare=SPARE,
    )


def details(board: Board) -> Iterator[Table]:
    names = [row.name for row in board.rows]
    yield Table(
        f"epsilons {board.title}",
        f"Worst case at each epsilon, on {board.title}",
        ["System", *board.scores.eps_titles],
        [[name, *board.scores.by_eps(name, RANKING)] for name in names],
    )
    if (valid := board.tracks[EVASION]).budgets:
        levels = evasion.levels(valid, [name for name in names if name != CEILING], board.title)
        yield replace(levels, name=f"evasion {board.title}")
    rows: list[list[Cell]] = []
    for row in board.rows:
        system = row.entrant.system
        commands = list(row.entrant.commands) or [system.command]
        command = Code(" && ".join(commands)) if all(commands) else "none: run from Python"
        rows += [[row.name, system.use, system.parameters, system.package, command]]
    columns = ["System", "Method", "Settings", "Package", "Command"]
    yield Table(f"entries {board.title}", "How to reproduce each entry", columns, rows)


def document(boards: list[Board]) -> Iterator[Block]:
    yield Heading(TITLE, level=1)
    yield Text(RULE)
    for board in boards:
        yield from _opening(board)
        yield ranking(board)
        yield from details(board)


def brief(board: Board) -> Iterator[Block]:
    """What a console shows."""
    for block in [*_opening(board), replace(ranking(board), note="")]:
        yield replace(block, console=True)


def _opening(board: Board) -> Iterator[Block]:
    yield Heading(board.title)
    yield Text(about(board))
    yield from map(Text, board.warnings)
