"""Opening what a path holds: a plain or compressed file, or the members of a zip archive."""

from __future__ import annotations

import bz2
import csv
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Any

import pyarrow as pa

from sage_bench.data.memory import Allowance
from sage_bench.data.pipes import Pipe
from sage_bench.errors import InputError, refuse_url

UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda stream: io.BufferedReader(pa.CompressedInputStream(stream, "zstd")),
}
DAMAGE = (
    *(OSError, EOFError, NotImplementedError, csv.Error, pa.ArrowException),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)
BUFFER = 1 << 17


@dataclass(frozen=True)
class File:
    """One table's bytes. Nothing is ever unpacked to disk."""

    source: Path | IO[bytes] | Pipe
    name: str
    """What messages and reports call it."""
    size: int = 0
    member: str | None = None
    """Its name inside `source`, where that is a zip archive."""

    @contextmanager
    def open(self, allowance: Allowance | None = None) -> Iterator[Any]:
        """The decompressed bytes, buffered. Whatever goes wrong in reading them names this file."""
        with named(self.name), ExitStack() as stack:
            stream: Any = self.source
            if isinstance(stream, Path):
                stream = stack.enter_context(stream.open("rb", buffering=0))
            if not isinstance(stream, Pipe) and (stream is self.source or not stream.seekable()):
                stream = Pipe(stream)
                stream.forget()
            stream = stack.enter_context(io.BufferedReader(stream, BUFFER))
            if allowance:
                stack.enter_context(allowance.reading(stream.raw.tell))
            if self.member is not None:
                archive = stack.enter_context(zipfile.ZipFile(stream))
                if archive.getinfo(self.member).flag_bits & 1:
                    raise InputError("it has a password. Unpack it first.")
                stream = stack.enter_context(archive.open(self.member))
            for magic, unpack in UNPACKERS.items():
                if stream.peek(8).startswith(magic):
                    stream = stack.enter_context(unpack(stream))
            yield stream


def list_files(path: Path, root: Path | None = None) -> list[File]:
    """The file at `path`, or the members of that zip archive; named relative to `root`."""
    name = path.relative_to(root).as_posix() if root else path.name
    refuse_url(path)
    with named(str(path)):
        size = path.stat().st_size
        if not path.is_file() or not zipfile.is_zipfile(path):
            return [File(path, name, size)]
        with zipfile.ZipFile(path) as archive:
            if "xl/workbook.xml" in archive.namelist():
                return [File(path, name, size)]
            return [
                File(path, f"{name}/{member.filename}", member.file_size, member.filename)
                for member in sorted(archive.infolist(), key=lambda member: member.filename)
                if not member.is_dir() and not _is_litter(PurePath(member.filename))
            ]


def list_folder(folder: Path) -> list[Path]:
    """Every file under `folder`, also through linked folders, but none that is hidden."""
    found = []
    for path in sorted(folder.iterdir()) if folder.is_dir() else []:
        if _is_litter(PurePath(path.name)):
            continue
        if path.is_file():
            found.append(path)
        elif not folder.resolve().is_relative_to(path.resolve()):
            found += list_folder(path)
    return found


def _is_litter(path: PurePath) -> bool:
    """What operating systems and office programs leave beside people's files."""
    return path.name.startswith((".", "~$")) or "__MACOSX" in path.parts


@contextmanager
def named(name: str) -> Iterator[None]:
    """Whatever goes wrong in reading is one message that names the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except UnicodeError as error:
        raise InputError(
            f"{name} is not {getattr(error, 'encoding', 'such')} text. If it is a table, set "
            '`encoding` to the one that it was saved in, such as "cp1252" or "utf-16".'
        ) from error
    except MemoryError as error:
        raise InputError(f"{name} needs more memory than there is here.") from error
    except DAMAGE as error:
        reason = str(getattr(error, "strerror", None) or error).strip().rstrip(".")
        raise InputError(f"{name} cannot be read: {reason}.") from error
