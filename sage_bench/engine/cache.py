"""The user's private store of step results. Entries are pickles: never share this folder."""

from __future__ import annotations

import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from hashlib import file_digest
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

import platformdirs
from filelock import FileLock, Timeout

from sage_bench.engine import mapped
from sage_bench.errors import InputError, StorageError, writing_to

HEADER = 256
"""An entry is this many bytes of JSON, with the hash of the rest, and then a pickle."""
DEFAULT_GB = 20


def default_limit() -> float:
    """The most bytes to keep, besides those of runs that are under way."""
    given = os.environ.get("SAGE_BENCH_CACHE_GB") or str(DEFAULT_GB)
    if not re.fullmatch(r"\d+\.?\d*|\.\d+", given):
        raise InputError(f"SAGE_BENCH_CACHE_GB is {given!r}, which is no number of gigabytes.")
    return float(given) * 1e9


def default_folder() -> Path:
    return Path(os.environ.get("SAGE_BENCH_CACHE") or platformdirs.user_cache_path("sage-bench"))


@dataclass(frozen=True)
class Cache:
    folder: Path

    def __post_init__(self) -> None:
        self._require_private()

    def path(self, key: str) -> Path:
        return self.folder / f"{key}.step"

    def header(self, key: str) -> dict[str, Any] | None:
        """The `seconds` and `rows` of the step that made an entry; None without one."""
        with suppress(OSError, ValueError, TypeError, KeyError), self.path(key).open("rb") as file:
            header = json.loads(file.read(HEADER))
            return {"seconds": float(header["seconds"]), "rows": int(header["rows"])}
        return None

    def has(self, key: str) -> bool:
        """Whether the entry is there and undamaged. Counts as a use, for `prune`."""
        with suppress(OSError, ValueError), self.path(key).open("rb") as file:
            _verify(file, key)
            self.path(key).touch()
            return self.header(key) is not None
        return False

    def get(self, key: str) -> Any:
        with ExitStack() as stack:
            try:
                file = stack.enter_context(self.path(key).open("rb"))
                _verify(file, key)
            except (OSError, ValueError) as error:
                raise StorageError(f"A cache entry was lost during the run: {error}.") from error
            return mapped.load(file)

    def put(self, key: str, value: Any, seconds: float, rows: int) -> None:
        with self.writing(key) as file:
            file.seek(HEADER)
            mapped.dump(value, file)
            header = {"check": _check(file, key), "seconds": seconds, "rows": rows}
            file.seek(0)
            file.write(json.dumps(header).encode().ljust(HEADER))

    @contextmanager
    def writing(self, key: str) -> Iterator[IO[bytes]]:
        """A file that becomes the entry only once it is whole."""
        with writing_to(self.folder), ExitStack() as stack:
            self._make()
            with NamedTemporaryFile(dir=self.folder, suffix=".partial", delete=False) as file:
                stack.callback((partial := Path(file.name)).unlink, missing_ok=True)
                yield file.file
            partial.replace(self.path(key))

    def entries(self) -> list[Path]:
        """The files that are ours, among them any that a killed run left unfinished."""
        return [*self.folder.glob(f"{'[0-9a-f]' * 64}.step"), *self.folder.glob("tmp*.partial")]

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """For a run: what it uses stays, and the entries longest unused go to keep the bound."""
        limit, mark = default_limit(), self.folder / f"{uuid.uuid4().hex}.run"
        with writing_to(self.folder):
            self._make()
            lock = FileLock(mark).acquire()
        try:
            with lock:
                yield
                self._trim(limit, mark)
        finally:
            with suppress(OSError):
                mark.unlink()

    def _trim(self, limit: float, own: Path) -> None:
        """An entry is touched when a run finds it, so one that is older than a run is not its."""
        with suppress(OSError):  # another run may be trimming too
            begun = min(mark.stat().st_mtime for mark in self._runs(own))
            entries = sorted((p.stat().st_mtime, p.stat().st_size, p) for p in self.entries())
            size = sum(entry[1] for entry in entries)
            for used, freed, path in entries:
                if size <= limit or used >= begun:
                    return
                path.unlink()
                size -= freed

    def _runs(self, own: Path) -> Iterator[Path]:
        """The marks of the runs that are under way. Those of killed runs are removed."""
        yield own
        for mark in set(self.folder.glob("*.run")) - {own}:
            try:
                with FileLock(mark, blocking=False):
                    mark.unlink()
            except Timeout:
                yield mark

    def _make(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._require_private()

    def _require_private(self) -> None:
        """Whoever can write an entry can run code as this user. Windows has no such modes."""
        if not hasattr(os, "geteuid") or not self.folder.is_dir():
            return
        about = self.folder.stat()
        if about.st_uid != os.geteuid() or about.st_mode & 0o022:
            raise InputError(
                f"Others can write to the cache folder {self.folder}, and its entries can run "
                "code. Give a new folder as --cache-dir, or `chmod go-w` this one if it is yours."
            )


def _check(file: IO[bytes], key: str) -> str:
    file.seek(HEADER)
    check = file_digest(file, "sha256")  # type: ignore[call-overload]
    check.update(key.encode())
    return check.hexdigest()


def _verify(file: IO[bytes], key: str) -> None:
    """Leave a newly opened entry at the start of its pickle, if that is intact."""
    header = file.read(HEADER)
    if _check(file, key).encode() not in header:
        raise ValueError(f"{file.name} is damaged")
    file.seek(HEADER)
