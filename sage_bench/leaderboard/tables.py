"""A board as blocks, which the console, the Markdown page and the web page all show."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sage_bench.leaderboard.boards import METRIC, Board, Row
from sage_bench.leaderboard.runs import EVASION
from sage_bench.report.blocks import Block, Cell, Code, Heading, Table, Text, listed
from sage_bench.report.stats import Estimate
from sage_bench.results import CEILING, CLEAN, WORST

TITLE = "sage-bench leaderboard"
RULE = (
    "The rank is worst-case balanced accuracy: a row counts only if it survives every attack on "
    "the system itself. Scores are percentages, as the mean over seeds ± half its 95% interval. "
    "Systems share a rank (=) unless a paired t-test at 5% separates them."
)
LEGEND = (
    "Clean is balanced accuracy with no attack. Macro F1 is in the worst case. Certified "
    "accuracy is proven, where the system allows a proof. Transfer is macro-F1 under replayed "
    "attacks. Latency is for one row, on the submitter's machine. No deterministic detector can "
    "exceed the ceiling."
)
WIDE = ("Certified (plain)",)
"""Columns that a console leaves out."""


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
    def cells(row: Row) -> list[Cell]:
        name, scores = row.name, board.scores
        certified = [f"certified_{METRIC}", "certified_accuracy"]
        beside: list[Cell] = [
            scores.of(name, METRIC, CLEAN),
            scores.of(name, "macro_f1", WORST),
            *(scores.of(name, metric, WORST) for metric in certified),
            board.tracks["transfer"].of(name, "macro_f1"),
            scores.detail(name, "row_ms"),
        ]
        rank = "" if row.rank is None else f"{row.rank}{'=' * row.tied}"
        flags = ["reference"] if name == CEILING else row.flags
        return [rank, name, row.score, *(cell or "" for cell in beside), ", ".join(flags)]

    columns = ["Rank", "System", "Worst case", "Clean", "Macro F1", "Certified (balanced)", *WIDE]
    columns += ["Transfer", "Latency (ms)", "Flags"]
    rows = [cells(row) for row in board.rows]
    return Table(f"ranks {board.title}", "Ranks", columns, rows, LEGEND, labels=2)


def details(board: Board) -> Iterator[Table]:
    epsilons, names = board.run.epsilons, [row.name for row in board.rows]
    yield Table(
        f"epsilons {board.title}",
        "Worst case at each epsilon",
        ["System", *(f"eps {eps:g}" for eps in epsilons)],
        [[name, *(board.scores.of(name, METRIC, WORST, e) for e in epsilons)] for name in names],
    )
    evasion = board.tracks[EVASION]
    if evasion.budgets:
        rows: list[list[Cell]] = [
            [
                name,
                evasion.of(name, "false_alarm_rate", WORST),
                *(evasion.of(name, "detection_rate", WORST, budget=b) for b in evasion.budgets),
            ]
            for name in names
            if name != CEILING
        ]
        columns = ["System", "False alarms", *(f"Detected, {b}" for b in evasion.budgets)]
        note = "The share of malicious rows still detected when a sender makes valid changes."
        yield Table(f"evasion {board.title}", "Evasion by valid traffic", columns, rows, note)
    rows = []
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
    """For a console: the ranks, with an interval on the ranked score alone."""
    table = ranking(board)
    kept = [i for i, title in enumerate(table.columns) if title not in WIDE]
    ranked = table.labels
    rows = [[row[i] if i == ranked else _mean(row[i]) for i in kept] for row in table.rows]
    title = "Ranks, by worst-case balanced accuracy in %"
    short = Table(table.name, title, [table.columns[i] for i in kept], rows, labels=table.labels)
    for block in [*_opening(board), short]:
        yield replace(block, console=True)


def _opening(board: Board) -> Iterator[Block]:
    yield Heading(board.title)
    yield Text(about(board))
    yield from map(Text, board.warnings)


def _mean(cell: Cell) -> Cell:
    return cell.without_interval() if isinstance(cell, Estimate) else cell
