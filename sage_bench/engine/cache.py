"""The user's private store of step results. Entries are pickles: never share this folder."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from hashlib import file_digest
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

import platformdirs

from sage_bench.engine import mapped
from sage_bench.errors import StorageError

HEADER = 256
"""An entry is this many bytes of JSON, with the hash of the rest, and then a pickle."""


def default_folder() -> Path:
    return Path(os.environ.get("SAGE_BENCH_CACHE") or platformdirs.user_cache_path("sage-bench"))


@dataclass(frozen=True)
class Cache:
    folder: Path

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
        partial = None
        try:
            self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            with NamedTemporaryFile(dir=self.folder, suffix=".partial", delete=False) as file:
                partial = Path(file.name)
                yield file.file
            partial.replace(self.path(key))
        except OSError as error:
            raise StorageError(f"Cannot write to {self.folder}: {error.strerror}.") from error
        finally:
            if partial:
                partial.unlink(missing_ok=True)

    def entries(self) -> list[Path]:
        """The files that are ours, among them any that a killed run left unfinished."""
        return [*self.folder.glob(f"{'[0-9a-f]' * 64}.step"), *self.folder.glob("tmp*.partial")]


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
