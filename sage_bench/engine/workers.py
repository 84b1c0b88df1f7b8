"""Where jobs run: in this process, or in other processes of this machine."""

from __future__ import annotations

import os
import signal
import threading
import time
from concurrent.futures import Future
from typing import Any

from loky import BrokenProcessPool, ProcessPoolExecutor

from sage_bench.engine.cache import Cache
from sage_bench.engine.fingerprint import UNSAVED
from sage_bench.engine.job import ONE_THREAD, Fault, Job, Parcel, perform
from sage_bench.engine.steps import Call, Step
from sage_bench.plugins.files import PluginFile
from sage_bench.settings import gather

ENVIRONMENT = ONE_THREAD | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}
"""loky would take a worker that grows by 300 MB for a leak, warn of it, and start it again."""


class Workers:
    """Runs each job in this process, as it is submitted. Its result lands in `cache`."""

    slots = 1
    """How many jobs to keep submitted at once."""

    def __init__(self, cache: Cache, plugins: list[PluginFile]):
        self.cache = cache
        self.plugins = plugins

    def check(self, steps: list[Step]) -> None:
        """Refuse, before any work, a plan that these workers cannot run."""

    def submit(self, step: Step) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(perform(Job.of(step), self.cache))
        return future

    def collect(self, step: Step, future: Future[Any]) -> Fault | None:
        fault: Fault | None = future.result()
        return fault

    def close(self) -> None:
        """Stop all work."""


class Processes(Workers):
    """Local processes, each with a pool of its own so that a crash takes one step with it."""

    def __init__(self, cache: Cache, plugins: list[PluginFile], jobs: int):
        super().__init__(cache, plugins)
        self.slots = jobs
        self.idle: list[Any] = []
        self.busy: dict[str, Any] = {}

    def submit(self, step: Step) -> Future[Any]:
        if is_unsaved(step):
            return super().submit(step)
        while len(self.idle) + len(self.busy) < self.slots:
            pool = ProcessPoolExecutor(1, env=ENVIRONMENT, initializer=_follow_parent)
            pool.submit(int)  # starts it, so that all import torch side by side
            self.idle.append(pool)
        pool = self.busy[step.key] = self.idle.pop()
        future: Future[Any] = pool.submit(perform, Parcel.of(step, self.plugins), self.cache)
        return future

    def collect(self, step: Step, future: Future[Any]) -> Fault | None:
        if pool := self.busy.pop(step.key, None):
            if isinstance(future.exception(), BrokenProcessPool):
                methods = [call.entry.method for call in gather(step.arguments, Call)]
                where = "".join(f" in {m.name} of {m.package}" for m in methods[-1:])
                return Fault(
                    f"Its process died{where}. If memory ran out, use fewer --jobs or `max_rows`."
                )
            self.idle.append(pool)
        return super().collect(step, future)

    def close(self) -> None:
        """Idle workers end by themselves, since a killed one leaks its semaphores."""
        for pool in self.busy.values():
            pool.shutdown(kill_workers=True)
        for pool in self.idle:
            pool.shutdown(wait=False)


def is_unsaved(step: Step) -> bool:
    """Whether a step calls a class from a script or notebook, which only this process has."""
    return any(call.code.startswith(UNSAVED) for call in gather(step.arguments, Call))


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it however it ends."""

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, args=[os.getppid()], daemon=True).start()
