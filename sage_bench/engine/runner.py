"""Running a suite: plan it, work through it track by track, and write the results after each."""

from __future__ import annotations

import shlex
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from sage_bench import report
from sage_bench.contracts import Dataset
from sage_bench.data.output import publishing
from sage_bench.data.spreadsheet import write_csv
from sage_bench.engine import cache
from sage_bench.engine import suite as suites
from sage_bench.engine.cluster import Cluster
from sage_bench.engine.collect import collect
from sage_bench.engine.execution import Execution, Watcher
from sage_bench.engine.origin import RunRecord
from sage_bench.engine.plan import Plan, default_data_dir, pick_device
from sage_bench.engine.steps import Step
from sage_bench.engine.workers import Processes, Workers
from sage_bench.errors import InputError
from sage_bench.plugins.registry import Registry
from sage_bench.results import Results

Progress = Callable[[list[Step], Mapping[str, int]], AbstractContextManager[Watcher]]
"""Given the steps about to run and the known sizes of datasets, a context that watches them."""


@contextmanager
def silently(steps: list[Step], sizes: Mapping[str, int]) -> Iterator[Watcher]:
    yield lambda step, ended: None


class Run:
    """A suite that has been read, checked and planned. `run` documents the arguments."""

    def __init__(
        self,
        suite: Path | str | Mapping[str, Any],
        *,
        data_dir: Path | str | None = None,
        cache_dir: Path | str | None = None,
        datasets: Sequence[Any] = (),
        seeds: Sequence[int] = (),
        tracks: Sequence[str] = (),
        add: Sequence[Any] = (),
        plugins: Sequence[Path | str] = (),
        device: str = "cpu",
    ):
        self.registry = Registry(plugins)
        self.suite = suites.load(suite, self.registry, datasets, seeds, add, tracks)
        self.cache = cache.Cache(Path(cache_dir or cache.default_folder()).absolute())
        data = Path(data_dir or default_data_dir())
        known = self.registry.methods["datasets"].values()
        generated = [m.name for m in known if issubclass(m.cls, Dataset) and m.cls.generated]
        self.plan = Plan(self.suite, data, pick_device(device), list(tracks), generated)
        self.execution = Execution(Workers(self.cache, self.registry.files))
        options = {"dataset": datasets, "seed": seeds, "track": tracks, "add": add}
        options["plugin"] = [file.name for file in self.registry.files]
        options["device"] = [] if self.plan.device == "cpu" else [self.plan.device]
        self.command = _command(suite, options)

    @property
    def wanted(self) -> list[Step]:
        return [*self.plan.loading, *(measure.step for measure in self.plan.measures)]

    def sizes(self, reader: Execution) -> dict[str, int]:
        """The rows of each dataset. `reader` reads those that are not in the cache."""
        sizes = {}
        for name, builder in {
            builder.dataset.name: builder for builder in self.plan.builders
        }.items():
            step = self.plan.descriptions(builder)[1]
            source = self.execution if self.execution.done(step) else reader
            source.run([step])
            sizes[name] = sum(source.value(step)["rows"].values()) if source.done(step) else 0
        return sizes

    def execute(
        self,
        out: Path | None = None,
        jobs: int = 1,
        scheduler: str | None = None,
        progress: Progress = silently,
    ) -> Results:
        if out is not None and out.exists() and not out.is_dir():
            raise InputError(f"--out {out} is a file. Name a folder.")
        plan, execution = self.plan, self.execution
        if scheduler:
            execution.workers = Cluster(self.cache, self.registry.files, scheduler)
        elif jobs > 1 or plan.has_plugins:  # whose code may end its process
            execution.workers = Processes(self.cache, self.registry.files, jobs)
        with closing(execution.workers), self.cache.in_use():
            execution.workers.check(execution.missing(self.wanted))
            with progress(execution.missing(plan.loading), {}) as watch:
                execution.run(plan.loading, watch)
            with progress(execution.missing(self.wanted), self.sizes(execution)) as watch:
                for count, track in enumerate(plan.tracks, 1):
                    steps = execution.missing(m.step for m in plan.measures if m.track == track)
                    execution.run(steps, watch)
                    if out is not None and steps and count < len(plan.tracks):
                        so_far = collect(plan, execution, plan.tracks[:count], self.command)
                        self._save(*so_far, out)
            results, tables = collect(plan, execution, plan.tracks, self.command)
        if out is not None:
            self._save(results, tables, out)
        return results

    @cached_property
    def _origin(self) -> RunRecord:
        return RunRecord.of(
            self.plan, self.cache.folder, [file.path for file in self.registry.files]
        )

    def _save(self, results: Results, tables: dict[str, pd.DataFrame], out: Path) -> None:
        self._origin.remember(results)
        save(results, tables, out)


def run(
    suite: Path | str | Mapping[str, Any],
    *,
    out: Path | str | None = None,
    data_dir: Path | str | None = None,
    cache_dir: Path | str | None = None,
    datasets: Sequence[Any] = (),
    seeds: Sequence[int] = (),
    tracks: Sequence[str] = (),
    add: Sequence[Any] = (),
    plugins: Sequence[Path | str] = (),
    device: str = "cpu",
    jobs: int = 1,
    scheduler: str | None = None,
) -> Results:
    """Run a suite, as `sage-bench run` does, and give its results.

    `suite` is a path, a shipped suite's name, or a dict with a suite's keys. Wherever a method's
    name can stand, so can its class or an instance. Files are written only if `out` is given.
    A step that fails is listed in `failures`, with a warning; bad input raises `InputError`.
    """
    planned = Run(
        suite,
        data_dir=data_dir,
        cache_dir=cache_dir,
        datasets=datasets,
        seeds=seeds,
        tracks=tracks,
        add=add,
        plugins=plugins,
        device=device,
    )
    results = planned.execute(None if out is None else Path(out), jobs, scheduler)
    for failure in results.failures:
        warnings.warn(f"{failure.stage} {failure.name} failed: {failure.error}", stacklevel=2)
    return results


def save(results: Results, tables: dict[str, pd.DataFrame], out: Path) -> None:
    """Write the results and their report. Earlier ones are replaced only if these hold them."""

    def keep_earlier() -> bool:
        with suppress(InputError):
            earlier = Results.load(out)
            ours = {record.model_dump_json() for record in results.records}
            contained = all(record.model_dump_json() in ours for record in earlier.records)
            return not (contained and earlier.suite == results.suite)
        return True

    with publishing(out, keep_earlier) as folder:
        (folder / "results.json").write_text(results.model_dump_json(), encoding="utf-8")
        for name, table in tables.items():
            write_csv(table, folder / name)
        report.write(results, folder)


def _command(suite: Path | str | Mapping[str, Any], options: Mapping[str, Sequence[Any]]) -> str:
    """The command that gives the same records, less the user's folders; empty if none can."""
    pairs = [(f"--{option}", value) for option, values in options.items() for value in values]
    if isinstance(suite, Mapping) or not all(isinstance(v, str | int) for _, v in pairs):
        return ""
    name = Path(suite).name if Path(suite).is_absolute() else str(suite)
    return shlex.join(["sage-bench", "run", name, *(str(word) for pair in pairs for word in pair)])
