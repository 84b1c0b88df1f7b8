"""Working through a plan: each missing step once, as soon as its inputs are there."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from sage_bench.engine.job import Fault
from sage_bench.engine.steps import Step, closure
from sage_bench.engine.workers import Workers
from sage_bench.errors import InputError, MethodError

Watcher = Callable[[Step, bool], None]
"""Told of each step as it starts (False) and as it ends (True)."""


class Execution:
    """The state of one run's steps. A step that fails takes only its dependants with it."""

    def __init__(self, workers: Workers):
        self.workers = workers
        self.cache = workers.cache
        self.ran: set[str] = set()
        self.faults: dict[str, tuple[Step, Fault]] = {}
        """For each step without a result: the step that failed, maybe itself, and why."""
        self._stored: dict[str, bool] = {}

    def missing(self, wanted: Iterable[Step]) -> list[Step]:
        """The steps that have to run for `wanted`, inputs first."""
        return closure(wanted, lambda step: step.key in self.faults or self.done(step))

    def done(self, step: Step) -> bool:
        if step.key not in self._stored:
            self._stored[step.key] = self.cache.has(step.key)
        return self._stored[step.key]

    def value(self, step: Step) -> Any:
        return self.cache.get(step.key)

    def values(self, steps: Iterable[Step]) -> list[Any]:
        """The results of steps that have been run, unless any step has failed."""
        for failed, fault in self.faults.values():
            error = MethodError(f"{failed.stage} {failed.name} failed: {fault.message}")
            error.add_note(fault.trace)
            raise error
        return [self.value(step) for step in steps]

    def run(self, wanted: Iterable[Step], watch: Watcher = lambda step, ended: None) -> None:
        steps = self.missing(wanted)
        position = {step.key: i for i, step in enumerate(steps)}
        waiting = [sum(source.key in position for source in step.inputs) for step in steps]
        dependants = defaultdict(list)
        for i, step in enumerate(steps):
            for source in step.inputs:
                dependants[source.key].append(i)
        ready = [i for i, count in enumerate(waiting) if not count]
        running: dict[Future[Any], Step] = {}

        def end(step: Step) -> None:
            watch(step, True)
            for i in dependants[step.key]:
                waiting[i] -= 1
                if not waiting[i]:
                    heapq.heappush(ready, i)

        while ready or running:
            while ready and len(running) < self.workers.slots:
                step = steps[heapq.heappop(ready)]
                if failed := next((s for s in step.inputs if s.key in self.faults), None):
                    self.faults[step.key] = self.faults[failed.key]
                    end(step)
                else:
                    watch(step, False)
                    running[self.workers.submit(step)] = step
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                step = running.pop(future)
                self._settle(step, self.workers.collect(step, future))
                end(step)

    def _settle(self, step: Step, fault: Fault | None) -> None:
        if fault is None:
            self.ran.add(step.key)
            self._stored[step.key] = True
        elif fault.bad_input and step.stage == "load":
            error = InputError(f"Dataset {step.dataset}: {fault.message}")
            error.add_note(fault.trace)
            raise error
        else:
            self.faults[step.key] = (step, fault)
