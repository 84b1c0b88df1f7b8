"""Downloading a dataset's public files."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pooch

from sage_bench.contracts import Download
from sage_bench.errors import InputError, StorageError

TIMEOUT = 60
"""Seconds that a server may stay silent."""


def missing(downloads: Sequence[Download], folder: Path) -> list[Download]:
    """The downloads that are not in `folder` yet. A user's file is never replaced."""
    for download in downloads:
        if Path(download.file).name != download.file or download.file == "..":
            raise InputError(f"a download needs a plain file name, not {download.file!r}.")
    taken = [path for download in downloads if (path := folder / download.file).exists()]
    present = {pooch.file_hash(str(path)) for path in taken if path.is_file()}
    wanted = [download for download in downloads if download.sha256 not in present]
    for download in wanted:
        if (path := folder / download.file) in taken:
            raise InputError(f"{path} is not the official file of that name. Move it away first.")
    return wanted


def fetch(download: Download, folder: Path, mirror: str | None = None) -> None:
    """Save one file in `folder` once its hash is right; otherwise leave nothing."""
    url = f"{mirror.rstrip('/')}/{download.file}" if mirror else download.url
    pooch.get_logger().setLevel("WARNING")
    home = next(path for path in (folder, *folder.absolute().parents) if path.is_dir())
    try:
        # On the data's own disk, so that the move is a rename; hidden, so that nothing reads it.
        with tempfile.TemporaryDirectory(prefix=".fetch-", dir=home) as scratch:
            downloader = pooch.HTTPDownloader(timeout=TIMEOUT, chunk_size=1 << 20)
            saved = pooch.retrieve(url, None, download.file, scratch, downloader=downloader)
            if (found := pooch.file_hash(saved)) != download.sha256:
                raise StorageError(
                    f"{url} is not the official file: its SHA-256 is {found}, not "
                    f"{download.sha256}. Nothing was kept."
                )
            folder.mkdir(parents=True, exist_ok=True)
            shutil.move(saved, folder / download.file)
    except OSError as error:  # the errors of `requests` are among these
        raise StorageError(f"{url} could not be saved: {error}. Nothing was kept.") from error
