"""Writing into a user's folder without half-writing a file or destroying one."""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import IO

from filelock import FileLock

from sage_bench.errors import StorageError

MANIFEST = ".sage-bench.json"
"""The hash of each file that we wrote in a folder, so that we know our own from the user's."""


@contextmanager
def publishing(out: Path, keep_earlier: Callable[[], bool] | None = None) -> Iterator[Path]:
    """Give an empty folder to write in, and afterwards move its files into `out`.

    A file in the way that we did not write, or that was edited since, moves to `out/earlier/`.
    With `keep_earlier` the new files are a whole set that replaces ours: if it says so, ours move
    there too, and otherwise those not written again are removed.
    """
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out, prefix=".writing-") as folder:
            yield Path(folder)
            with FileLock(out / ".sage-bench.lock"):
                _move_in(Path(folder), out, keep_earlier)
    except OSError as error:
        raise StorageError(f"Cannot write to {out}: {error.strerror}.") from error


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that becomes `path` only once it is whole. A device or a pipe is written to as is."""
    try:
        if path.exists() and not path.is_file():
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
    except OSError as error:
        raise StorageError(f"Cannot write to {path}: {error.strerror}.") from error


def _move_in(folder: Path, out: Path, keep_earlier: Callable[[], bool] | None) -> None:
    new = {p.relative_to(folder).as_posix(): _hash(p) for p in folder.rglob("*") if p.is_file()}
    ours = _own_files(out)
    aside = [n for n in new if n not in ours and (out / n).exists() and _hash(out / n) != new[n]]
    if keep_earlier is not None and keep_earlier():
        aside += ours
    kept = {} if keep_earlier else ours
    (folder / MANIFEST).write_text(json.dumps(kept | new, indent=1, sort_keys=True))
    if aside:
        (out / "earlier").mkdir(exist_ok=True)
        earlier = Path(tempfile.mkdtemp(dir=out / "earlier", prefix=time.strftime("%F-%H%M%S-")))
        for name in aside:
            _move(out / name, earlier / name)
    for name in ours.keys() - new.keys() - kept.keys():
        (out / name).unlink(missing_ok=True)
    for name in [*new, MANIFEST]:
        _move(folder / name, out / name)


def _own_files(out: Path) -> dict[str, str]:
    """The files in `out` that are still as we wrote them."""
    with suppress(OSError, ValueError, AttributeError):
        listed = json.loads((out / MANIFEST).read_bytes()).items()
        inside = ((n, h) for n, h in listed if (out / n).resolve().is_relative_to(out.resolve()))
        return {name: written for name, written in inside if _hash(out / name) == written}
    return {}


def _hash(path: Path) -> str:
    return sha256(path.read_bytes()).hexdigest() if path.is_file() else ""


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
