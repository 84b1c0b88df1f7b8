"""Reading a stream whose bytes may still be arriving."""

from __future__ import annotations

import io
import select
import time
from collections.abc import Callable
from typing import Any

TORN = b"\0"
"""Marks a line that is not whole. No text holds it."""
LULL, LONGEST_WAIT = 0.002, 0.02
"""A read gathers bytes until they pause for the first, or for at most the second, in seconds."""
POLL = 0.05
PIPE_BYTES = 2**20
"""The most that a pipe holds."""


class Pipe(io.RawIOBase):
    """Gives what has arrived without waiting for more, and can start again until `forget`.

    Once `stopped` says so, it ends with the bytes that have already been written. `stream` must
    then be unbuffered.
    """

    def __init__(self, stream: Any, stopped: Callable[[], bool] | None = None):
        self.live = not stream.seekable()
        self._stream, self._read = stream, getattr(stream, "read1", stream.read)
        self._stopped, self._left = stopped, PIPE_BYTES
        self._seen: bytearray | None = bytearray()
        self._again, self._whole = b"", True
        self._count = 0

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        """The stream is its owner's to close."""

    def tell(self) -> int:
        return self._count

    def rewind(self) -> None:
        self._again = bytes(self._seen or b"")

    def forget(self) -> None:
        self._seen = None

    def readinto(self, buffer: Any) -> int:
        data, self._again = self._again[: len(buffer)], self._again[len(buffer) :]
        if not data:
            data = self._arrived(len(buffer))
            self._count += len(data)
            if self._seen is not None:
                self._seen += data
        buffer[: len(data)] = data
        return len(data)

    def _arrived(self, size: int) -> bytes:
        if self._stopped and not self._wait(self._stopped):
            end, self._whole = b"" if self._whole else TORN, True
            return end
        data, deadline = bytearray(self._read(size)), time.monotonic() + LONGEST_WAIT
        while 0 < len(data) < size and time.monotonic() < deadline and self._ready(LULL):
            if not (more := self._read(size - len(data))):
                break
            data += more
        if data:
            self._whole = data.endswith(b"\n")
            self._left -= len(data) if self._stopped and self._stopped() else 0
        elif self._stopped and self._stopped():  # the same Ctrl-C ended the writer
            self._left = 0
            return self._arrived(size)
        return bytes(data)

    def _wait(self, stopped: Callable[[], bool]) -> bool:
        """Whether there is more to read."""
        while self._left > 0 and self._ready(POLL) is False:
            if stopped():
                self._left = 0
        return self._left > 0

    def _ready(self, seconds: float) -> bool | None:
        """None where there is no telling, as for pipes on Windows."""
        try:
            return bool(select.select([self._stream], [], [], seconds)[0])
        except (OSError, TypeError, ValueError):
            return None
