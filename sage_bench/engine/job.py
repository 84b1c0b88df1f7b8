"""Running one step, in whichever process it was sent to."""

from __future__ import annotations

import ctypes
import os
import pickle
import platform
import random
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cloudpickle
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from sage_bench.data.output import file_hash
from sage_bench.data.rows import Rows
from sage_bench.engine import fingerprint
from sage_bench.engine.cache import Cache
from sage_bench.engine.steps import Call, Step
from sage_bench.errors import InputError, MethodError, StorageError, describe
from sage_bench.plugins.files import PluginFile
from sage_bench.settings import gather, substitute

ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}

_method_code = cache(fingerprint.method_code)
_turn = threading.RLock()
"""Threads share the generators, so a process runs one step at a time, however it was started."""


@dataclass(frozen=True)
class Stored:
    """Stands for the cached result of an earlier step."""

    key: str
    deferred: bool

    def read(self, cache: Cache) -> Any:
        return partial(cache.get, self.key) if self.deferred else cache.get(self.key)


@dataclass(frozen=True)
class Fault:
    """Why a step gave no result."""

    message: str
    trace: str = ""
    bad_input: bool = False


@dataclass(frozen=True)
class Job:
    """A step, cut loose from the plan."""

    key: str
    random_seed: int
    function: Callable[..., Any]
    arguments: dict[str, Any]

    @classmethod
    def of(cls, step: Step) -> Job:
        arguments = substitute(step.arguments, Step, lambda s: Stored(s.key, s.deferred))
        return cls(step.key, step.random_seed, step.function, arguments)

    def open(self) -> Job:
        return self


@dataclass(frozen=True)
class Parcel:
    """A job for another process, with the plugin files that it takes to unpickle it there."""

    job: bytes
    plugins: list[PluginFile]
    environment: dict[str, Any]

    @classmethod
    def of(cls, step: Step, plugins: list[PluginFile]) -> Parcel:
        return cls(cloudpickle.dumps(Job.of(step)), plugins, fingerprint.environment())

    def open(self) -> Job:
        """The job, provided that this process has the code that its key was made from."""
        if difference := fingerprint.difference(self.environment):
            raise MethodError(f"The worker differs from the run that sent this step: {difference}")
        for plugin in self.plugins:
            plugin.load()
        job: Job = pickle.loads(self.job)
        for call in gather(job.arguments, Call):
            if not fingerprint.same(call.code, _method_code(call.entry.method.cls)):
                raise MethodError(f"The code of {call.entry.name} changed in mid-run. Run again.")
        return job


@contextmanager
def _returning_memory() -> Iterator[None]:
    """glibc keeps what a step has freed, which on millions of rows is a gigabyte for each job."""
    yield
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@_returning_memory()
def perform(sent: Job | Parcel, cache: Cache) -> Fault | None:
    """Run a job on private copies of its inputs, and put its result in the cache."""
    try:
        job = sent.open()
        calls: list[Call] = gather(job.arguments, Call)
        arguments = substitute(job.arguments, Stored, lambda stored: stored.read(cache))
        with isolated(job.random_seed):
            arguments = substitute(arguments, Call, lambda call: call.entry.build())
            start = time.perf_counter()
            value = job.function(**arguments)
            seconds = time.perf_counter() - start
        for name, before in (item for call in calls for item in call.files.items()):
            if file_hash(Path(name)) != before:
                raise InputError(f"{name} changed during the run. Run again.")
        cache.put(job.key, value, seconds, _rows(value, arguments))
    except StorageError:
        raise
    except (Exception, SystemExit) as error:
        return Fault(describe(error), traceback.format_exc(), isinstance(error, InputError))
    return None


@contextmanager
def isolated(seed: int) -> Iterator[None]:
    """Seeded generators, one thread and torch's usual modes, whatever ran here before.

    One thread keeps sums bit-identical. All but the precision of products is put back afterwards.
    """
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    environment = patch.dict(os.environ, ONE_THREAD)
    with _turn, torch.random.fork_rng(gpus), torch.enable_grad(), environment, ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.enter_context(threadpool_limits(1))
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        torch.set_default_dtype(torch.float32)
        torch.set_float32_matmul_precision("highest")
        torch.set_num_threads(1)
        yield


def _rows(value: Any, arguments: dict[str, Any]) -> int:
    """How many rows a step worked on: its result's, or else those that it was given."""
    if hasattr(value, "y"):
        return len(value.y)
    given = gather(arguments, Rows) or arguments.values()
    tables = [getattr(item, "train", item) for item in given]  # a split counts its training rows
    return sum(len(table.y) for table in tables if hasattr(table, "y"))
