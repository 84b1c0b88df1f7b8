"""Running jobs on Dask distributed. No disk is shared: inputs and results travel as bytes."""

from __future__ import annotations

import logging
import pickle
import warnings
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cloudpickle

from sage_bench.engine import fingerprint
from sage_bench.engine.cache import Cache
from sage_bench.engine.job import Fault, Parcel, perform
from sage_bench.engine.steps import Call, Step
from sage_bench.engine.workers import Workers, is_unsaved
from sage_bench.errors import InputError, StorageError, describe
from sage_bench.plugins.files import PluginFile
from sage_bench.settings import gather

PATIENCE = 600
"""Seconds to wait for a first worker, which a batch system may still be starting."""
LOST = "The scheduler stopped. Run the same command again to resume."


class Cluster(Workers):
    """A Dask scheduler's workers. A step that needs this machine's files runs here instead."""

    def __init__(self, cache: Cache, plugins: list[PluginFile], address: str):
        super().__init__(cache, plugins)
        try:
            from distributed import Client
        except ImportError as error:
            raise InputError("--scheduler needs Dask: pip install distributed") from error
        # It would log a traceback for each fault that is raised here as one message.
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        try:
            self.client = Client(address, set_as_default=False, timeout=10)
            self.client.wait_for_workers(1, timeout=PATIENCE)
        except (OSError, ValueError) as error:
            raise InputError(f"--scheduler {address}: {error}") from error

    @property
    def slots(self) -> int:  # type: ignore[override]
        """Workers come and go. One spare job each hides the time that inputs take to travel."""
        with self._connected():
            return 2 * max(1, len(self.client.nthreads()))

    def check(self, steps: list[Step]) -> None:
        for worker, threads in self.client.nthreads().items():
            if threads > 1:
                raise InputError(
                    f"The worker {worker} has {threads} threads, which would share one random "
                    "generator. Start it with `dask worker --nthreads 1`."
                )
        calls = [c for s in steps if not _stays(s) for c in gather(s.arguments, Call)]
        methods = {call.entry.method.name: call for call in calls}
        needs = {n: (cloudpickle.dumps(c.entry.method.cls), c.code) for n, c in methods.items()}
        found = self.client.run(
            _lacks, self.plugins, needs, fingerprint.environment(), on_error="return"
        )
        for worker, problem in found.items():
            if problem:
                raise InputError(f"The worker {worker} cannot run this suite: {problem}")

    def submit(self, step: Step) -> Future[Any]:
        if _stays(step):
            return super().submit(step)
        inputs = {source.key: self.cache.path(source.key).read_bytes() for source in step.inputs}
        with self._connected(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            parcel = Parcel.of(step, self.plugins)
            remote = self.client.submit(_perform, parcel, step.key, inputs, pure=False)
        # The futures of Dask's own executor never end if the scheduler stops during a download.
        future: Future[Any] = Future()
        remote.add_done_callback(future.set_result)
        return future

    def collect(self, step: Step, future: Future[Any]) -> Fault | None:
        if _stays(step):
            return super().collect(step, future)
        if (remote := future.result()).cancelled():
            raise StorageError(LOST)
        with self._connected():
            error = remote.exception()
            result: Fault | bytes = Fault(describe(error)) if error else remote.result()
        if isinstance(result, Fault):
            return result
        with self.cache.writing(step.key) as file:
            file.write(result)
        return None

    def close(self) -> None:
        self.client.close()

    @contextmanager
    def _connected(self) -> Iterator[None]:
        """Dask's errors for a scheduler that has gone are of many kinds."""
        try:
            yield
        except Exception as error:
            if self.client.status == "running" and not isinstance(error, OSError):
                raise
            raise StorageError(LOST) from error


def _stays(step: Step) -> bool:
    calls = gather(step.arguments, Call)
    return is_unsaved(step) or any(c.files or c.entry.method.kind == "datasets" for c in calls)


def _perform(parcel: Parcel, key: str, inputs: dict[str, bytes]) -> Fault | bytes:
    with TemporaryDirectory() as folder:
        cache = Cache(Path(folder))
        for source, entry in inputs.items():
            cache.path(source).write_bytes(entry)
        return perform(parcel, cache) or cache.path(key).read_bytes()


def _lacks(
    plugins: list[PluginFile], needs: dict[str, tuple[bytes, str]], environment: dict[str, Any]
) -> str:
    """What keeps this worker from giving the results that the client would; empty if nothing."""
    if difference := fingerprint.difference(environment):
        return difference
    for plugin in plugins:
        plugin.load()
    for name, (pickled, code) in needs.items():
        try:
            cls = pickle.loads(pickled)
        except (ImportError, AttributeError) as error:
            return f"it lacks the plugin that provides {name!r} ({error})."
        if not fingerprint.same(code, here := fingerprint.method_code(cls)):
            return f"it has another version of {name!r}, or of a library that it uses."
        if fingerprint.in_doubt(here) and not fingerprint.in_doubt(code):
            return f"the code of {name!r} was edited after the worker began. Restart it."
    return ""
