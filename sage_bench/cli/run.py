"""`sage-bench run`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from sage_bench.cli import terminal
from sage_bench.cli.terminal import CacheDir, DataDir, Plugins

MAX_DEFAULT_JOBS = 4
JOB_BYTES = 4e9
"""What one job needs on two million rows, with some room."""


def default_jobs() -> int:
    import psutil
    from loky import cpu_count

    room = int(psutil.virtual_memory().total // JOB_BYTES)
    return max(1, min(cpu_count(), room, MAX_DEFAULT_JOBS))


def _names(flag: str, text: str) -> Any:
    return typer.Option(flag, metavar="NAME", help=f"{text} Repeatable.")


def run(
    suite: Annotated[str, typer.Argument(help="A TOML file, or a shipped suite such as quick.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="[default: reports/runs/<suite name>]")
    ] = None,
    data_dir: DataDir = None,
    cache_dir: CacheDir = None,
    datasets: Annotated[list[str] | None, _names("--dataset", "Run on this dataset.")] = None,
    seeds: Annotated[
        list[int] | None, typer.Option("--seed", metavar="N", help="Use this seed. Repeatable.")
    ] = None,
    tracks: Annotated[list[str] | None, _names("--track", "Run this track.")] = None,
    add: Annotated[list[str] | None, _names("--add", "Enter a defense or selector.")] = None,
    plugins: Plugins = None,
    device: Annotated[str, typer.Option(metavar="cpu|cuda|auto")] = "cpu",
    jobs: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Local processes [default: up to 4, if they fit]."),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the plan, what is cached and a rough time.")
    ] = False,
) -> None:
    """Run a suite, and write its results and report."""
    from sage_bench import report
    from sage_bench.cli import progress
    from sage_bench.engine.runner import Run

    planned = Run(
        suite,
        data_dir=data_dir,
        cache_dir=cache_dir,
        datasets=datasets or (),
        seeds=seeds or (),
        tracks=tracks or (),
        add=add or (),
        plugins=plugins or (),
        device=device,
    )
    for problem in planned.registry.broken:
        terminal.complain(f"warning: {problem}")
    jobs = jobs or default_jobs()
    console = terminal.console()
    if dry_run:
        progress.show_plan(planned, jobs, console)
        return
    out = out or Path("reports", "runs", re.sub(r"[^\w-]+", "-", planned.suite.name))
    with terminal.noting_earlier(out, console):
        results = planned.execute(out, jobs, scheduler, progress.watching)
        report.show(results, console)
        console.print(f"Report: {out / 'report.md'}", soft_wrap=True)
    if terminal.debug:
        for trace in dict.fromkeys(fault.trace for _, fault in planned.execution.faults.values()):
            terminal.complain(trace)
    for failure in results.failures:
        terminal.complain(
            f"error: {failure.stage} {failure.name} failed on {failure.dataset}, seed "
            f"{failure.seed}: {failure.error}"
        )
    if not results.records:
        terminal.complain("error: the run scored nothing.")
    if results.failures or not results.records:
        raise typer.Exit(1)
