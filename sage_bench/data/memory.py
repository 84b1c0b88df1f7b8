"""Refusing a table before it fills the memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sage_bench.errors import InputError

ALWAYS_ALLOWED = 2**29
GROWTH = 1000
"""Past `ALWAYS_ALLOWED`, the most bytes of memory for each byte on disk. Real tables take 1-300."""


@dataclass
class Allowance:
    """A running estimate of the memory that reading will take."""

    spent: int = 0
    stored: int = 0
    """The bytes on disk of the files that have been read."""
    position: Callable[[], int] = int
    """How far the open one has been read."""

    @contextmanager
    def reading(self, position: Callable[[], int]) -> Iterator[None]:
        self.position = position
        yield
        self.stored, self.position = self.stored + position(), int

    def spend(self, size: int) -> None:
        self.check(size)
        self.spent += size

    def check(self, size: int) -> None:
        """Refuse to go on if `size` more bytes are too many."""
        if (needed := self.spent + size) <= ALWAYS_ALLOWED:
            return
        if needed > self._memory:
            raise InputError(
                f"it needs more than the {self._memory / 1e9:.1f} GB of memory here. Give a part "
                "of its rows."
            )
        if needed > GROWTH * (self.stored + self.position()):
            raise InputError(
                f"it would take over {GROWTH:,} times its own size in memory. If it is a real "
                "table, save it as plain CSV."
            )

    @cached_property
    def _memory(self) -> int:
        """The least of the machine's memory, its container's and this process's."""
        import psutil

        limits = [psutil.virtual_memory().total]
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup/memory.max").read_bytes()))
        process = psutil.Process()
        if hasattr(process, "rlimit") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
            limits.append(cap - process.memory_info().vms)
        return min(limits)
