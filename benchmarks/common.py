"""What the benchmarks share: real rows, the paper's net, a timer and a table."""

import os
import platform
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from rich import box
from rich.console import Console
from rich.table import Table

import sage_bench as sb
from sage_bench.data.split import Split, split
from sage_bench.data.table import label
from sage_builtin.datasets.unsw_nb15 import UnswNb15

T = TypeVar("T")


def seed(number: int = 0) -> None:
    torch.manual_seed(number)
    np.random.seed(number)


@cache
def unsw(many_classes: bool = False, split_seed: int = 0) -> Split:
    """The UNSW-NB15 rows under `$SAGE_BENCH_DATA`, split and encoded as a run would."""
    folder = Path(os.environ.get("SAGE_BENCH_DATA", "")) / "unsw-nb15"
    if not folder.is_dir():
        raise SystemExit("Set SAGE_BENCH_DATA to the folder that holds unsw-nb15/.")
    table = UnswNb15(target="many-class" if many_classes else "two-class").load(folder)
    seed(split_seed)
    return split(label(table))


def task(data: Split, **model: Any) -> sb.Task:
    """A seeded task on `data`. Its `baseline` is the paper's net, unless `model` says otherwise."""
    seed()
    return sb.Task(
        data.train, data.validation, data.classes, data.benign, data.space, sb.Model(**model)
    )


def timed(work: Callable[[], T], seconds: float = 0.5, repeats: int = 20) -> tuple[float, T]:
    """The least wall time of `work`, and its last result.

    It runs again, from the same seed, until `seconds` are spent or it has run `repeats` times, so
    only work that takes longer than `seconds` pays for a cold start.
    """
    times: list[float] = []
    while not times or (sum(times) < seconds and len(times) < repeats):
        seed()
        start = time.perf_counter()
        result = work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times), result


def race(works: Sequence[Callable[[], T]], seconds: float) -> list[tuple[float, T]]:
    """`timed` for each work, in three turns, so that the machine's slow spells hit all alike."""
    turns = [[timed(work, seconds / 3) for work in works] for _ in range(3)]
    return [min(runs, key=lambda run: run[0]) for runs in zip(*turns, strict=True)]


def product_share(work: Callable[[], object]) -> float:
    """The share of one thread's time that `work` spends in matrix products."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    products = []
    for _ in range(2):
        seed()
        with torch.profiler.profile() as profile:
            work()
        events = (e for e in profile.key_averages() if e.key in ("aten::mm", "aten::addmm"))
        products.append(sum(event.self_cpu_time_total for event in events) / 1e6)
    seconds = race([work], 0.3)[0][0]
    torch.set_num_threads(threads)
    return min(products) / seconds


def show(title: str, columns: Sequence[str], rows: Iterable[Sequence[Any]], note: str = "") -> None:
    """Print a Markdown table, with the hardware that it was measured on."""
    table = Table(*columns, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*map(str, row))
    machine = (
        f"{platform.machine()}, {os.cpu_count()} cores, torch {torch.__version__} "
        f"on {torch.get_num_threads()} threads."
    )
    console = Console(markup=False, highlight=False, width=140)
    console.print(f"\n## {title}", table, f"{note} {machine}".strip(), sep="\n")
