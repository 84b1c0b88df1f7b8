"""Showing a plan: before it runs, and while it does."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Column, Table

from sage_bench.cli import terminal
from sage_bench.engine.cache import Cache
from sage_bench.engine.execution import Execution, Watcher
from sage_bench.engine.runner import Run
from sage_bench.engine.steps import Step, closure
from sage_bench.engine.workers import Workers
from sage_bench.errors import printable

LOG_EVERY = 20
"""Seconds between lines of progress where standard error is not a terminal."""


@contextmanager
def watching(steps: list[Step], sizes: Mapping[str, int]) -> Iterator[Watcher]:
    console = terminal.console(stderr=True)
    bar = Progress(
        BarColumn(bar_width=20),
        TextColumn("{task.fields[count]}"),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        TextColumn("left  {task.description}", markup=False, table_column=Column(no_wrap=True)),
        console=console,
        transient=True,
        speed_estimate_period=3600,
        disable=not console.is_terminal,
    )
    task = bar.add_task("", total=sum(step.seconds(sizes) for step in steps), count="")
    done, logged = 0, time.monotonic()

    def watch(step: Step, ended: bool) -> None:
        nonlocal done, logged
        if ended:
            done += 1
            bar.update(task, advance=step.seconds(sizes))
            return
        doing = printable(f"{step.dataset}, seed {step.seed}: {step.stage} {step.name}")
        bar.update(task, description=doing, count=f"{done}/{len(steps)} steps")
        if bar.disable and time.monotonic() - logged > LOG_EVERY:
            logged, left = time.monotonic(), bar.tasks[0].time_remaining
            estimate = f", about {timedelta(seconds=round(left))} left" if left else ""
            terminal.complain(f"{done}/{len(steps)} steps{estimate}; {doing}")

    with bar:
        yield watch


def show_plan(run: Run, jobs: int, console: Console) -> None:
    """Print each dataset's steps by stage. Datasets are read for their size; nothing is stored."""
    missing = {step.key for step in run.execution.missing(run.wanted)}
    with TemporaryDirectory() as folder:
        rows = run.sizes(Execution(Workers(Cache(Path(folder)), run.registry.files)))
    groups: dict[tuple[str, str], list[Step]] = {}
    for step in closure(run.wanted):
        groups.setdefault((step.dataset, step.stage), []).append(step)
    table = Table("Dataset", "Stage", box=box.SIMPLE_HEAD)
    for title in ("Steps", "Cached", "To run"):
        table.add_column(title, justify="right")
    table.add_column("What")
    seconds = 0.0
    for (dataset, stage), steps in sorted(groups.items(), key=lambda g: list(rows).index(g[0][0])):
        todo = [step for step in steps if step.key in missing]
        seconds += sum(step.seconds(rows) for step in todo)
        names = list(dict.fromkeys(step.name for step in todo or steps))
        what = ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")
        table.add_row(
            dataset, stage, *map(str, (len(steps), len(steps) - len(todo), len(todo))), what
        )
    seeds, tracks = ", ".join(map(str, run.suite.seeds)), ", ".join(run.plan.tracks)
    console.print(f"{run.suite.name}: seeds {seeds}; tracks {tracks}; on {run.plan.device}", table)
    estimate = timedelta(seconds=max(round(seconds / jobs), bool(missing)))
    console.print(f"{len(missing)} steps to run, in very roughly {estimate} with --jobs {jobs}.")
