"""Writing a local file so that it is whole, private and on the disk, or absent."""

import errno
import fcntl
import io
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from wvprompt.errors import DiskFullError

PARTIAL = ".partial-"


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def scratch(folder: Path) -> Iterator[tuple[io.BufferedRandom, Path]]:
    """A file of mode 600 for the length of the block. After a kill, `sweep` removes it."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=folder, prefix=PARTIAL)
    try:
        with os.fdopen(descriptor, "w+b") as file:
            with suppress(OSError):  # Where there are no locks, nothing is swept either.
                fcntl.flock(file, fcntl.LOCK_EX)
            yield file, Path(name)
    finally:
        Path(name).unlink(missing_ok=True)


def sweep(folder: Path) -> None:
    """Remove what killed writers left. A live one holds a lock from before its first byte."""
    for path in folder.rglob(f"{PARTIAL}*"):
        with suppress(OSError), path.open("r+b") as file:
            if (facts := path.stat()).st_size or facts.st_mtime < time.time() - 60:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file of mode 600 that takes the place of `path` when the block ends well."""
    try:
        with scratch(path.parent) as (file, partial):
            yield file
            file.flush()
            os.fsync(file)
            partial.replace(path)
        _sync_folder(path.parent)
    except OSError as error:
        if is_disk_full(error):
            raise DiskFullError from error
        raise


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
