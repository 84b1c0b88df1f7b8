"""Writing into a user's folder without half-writing a file or destroying one."""

from __future__ import annotations

import hashlib
import json
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from filelock import FileLock

from sage_bench.errors import writing_to

MANIFEST = ".sage-bench.json"
"""The hash of each file that we wrote in a folder, so that we know our own from the user's."""


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def publishing(out: Path, keep_earlier: Callable[[], bool] = lambda: False) -> Iterator[Path]:
    """Give an empty folder to write in, and afterwards move its files into `out`.

    A file in the way that we did not write, or that was edited since, moves to `out/earlier/`.
    If `keep_earlier` says so, all that we wrote before moves there too. Nothing else is touched.
    """
    lock, folder = out / ".sage-bench.lock", out / ".sage-bench.partial"
    with writing_to(out):
        out.mkdir(parents=True, exist_ok=True)
        with FileLock(lock):
            shutil.rmtree(folder, ignore_errors=True)  # a killed command may have left it
            try:
                folder.mkdir()
                yield folder
                _move_in(folder, out, keep_earlier())
            finally:
                shutil.rmtree(folder, ignore_errors=True)
                with suppress(OSError):  # whoever waits for the lock sees that its file is gone
                    lock.unlink()


@contextmanager
def replacing(path: Path, live: bool = False) -> Iterator[IO[bytes]]:
    """A file that becomes `path` only once it is whole, unless it is `live`, a device or a pipe."""
    with writing_to(path):
        if live or (path.exists() and not path.is_file()):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                yield file
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".writing-") as folder:
            with (partial := Path(folder, target.name)).open("wb") as file:
                yield file
            if target.exists():
                partial.chmod(target.stat().st_mode)
            partial.replace(target)


def _move_in(folder: Path, out: Path, keep_earlier: bool) -> None:
    files = (path for path in folder.rglob("*") if path.is_file())
    new = {path.relative_to(folder).as_posix(): file_hash(path) for path in files}
    ours = _own_files(out)
    in_the_way = (name for name in new if name not in ours and (out / name).exists())
    aside = [name for name in in_the_way if not _has_hash(out / name, new[name])]
    if keep_earlier:
        aside, ours = [*aside, *ours], {}
    (folder / MANIFEST).write_text(json.dumps(ours | new, indent=1, sort_keys=True))
    if aside:
        (out / "earlier").mkdir(exist_ok=True)
        earlier = Path(tempfile.mkdtemp(dir=out / "earlier", prefix=time.strftime("%F-%H%M%S-")))
        for name in aside:
            _move(out / name, earlier / name)
    for name in [*new, MANIFEST]:
        _move(folder / name, out / name)


def _own_files(out: Path) -> dict[str, str]:
    """The files in `out` that are still as we wrote them."""
    with suppress(OSError, ValueError, AttributeError):
        listed = json.loads((out / MANIFEST).read_bytes()).items()
        inside = ((n, h) for n, h in listed if (out / n).resolve().is_relative_to(out.resolve()))
        return {name: written for name, written in inside if _has_hash(out / name, written)}
    return {}


def _has_hash(path: Path, expected: str) -> bool:
    return path.is_file() and file_hash(path) == expected


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
