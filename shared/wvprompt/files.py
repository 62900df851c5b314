"""Safe writes of local files: each is private to its user, and is either complete or absent."""

import errno
import io
import os
import re
import secrets
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO

from filelock import BaseFileLock, FileLock

from wvprompt.errors import ConflictError, DiskFullError, InvalidInputError

PARTIAL = ".partial-"
_LOCK = ".lock"
# A user's own folders are swept too, so this must match only the names that `scratch` gives.
_OURS = re.compile(rf"{re.escape(PARTIAL)}[0-9a-f]{{16}}({re.escape(_LOCK)})?")


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def reporting_full_disk(disk: str) -> Iterator[None]:
    """Turn a write that finds no space into an error that says which `disk` to clear."""
    try:
        yield
    except OSError as error:
        if is_disk_full(error):
            raise DiskFullError(f"{disk} is full. Free some space.") from error
        raise


def size(count: int) -> str:
    """Format a number of bytes in the binary units that the docs use, such as `1.5 MiB`."""
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= scale:
            return f"{count / scale:,.1f}".removesuffix(".0") + f" {unit}"
    return "1 byte" if count == 1 else f"{count:,} bytes"


@contextmanager
def scratch(folder: Path) -> Iterator[tuple[io.BufferedRandom, Path]]:
    """Yield a temporary file of mode 600 and its path. The file is removed when the block ends.

    If this process is killed, the next one that writes in `folder` removes the file.
    """
    folder.mkdir(parents=True, exist_ok=True)
    _sweep_once(folder.absolute())
    path = folder / f"{PARTIAL}{secrets.token_hex(8)}"
    lock = _lock_of(path)
    with suppress(OSError):  # A file system without locks is never swept, so none is needed.
        lock.acquire()
    try:
        with open(path, "x+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file, path
    finally:
        _remove(path, lock)


def sweep(folder: Path) -> None:
    """Remove the scratch files of killed processes, in this folder and all below it."""
    _remove_abandoned(folder.rglob(f"{PARTIAL}*"))


@lru_cache(maxsize=1024)
def _sweep_once(folder: Path) -> None:
    """Sweep a folder once per process. Doing so at every write would take quadratic time."""
    _remove_abandoned(folder.glob(f"{PARTIAL}*"))


def _remove_abandoned(paths: Iterable[Path]) -> None:
    """Remove the files whose lock is free. A live writer takes its lock before making its file."""
    for path in [path for path in paths if _OURS.fullmatch(path.name)]:
        with suppress(OSError):
            # Skip a recent lock file, because its writer may be about to lock it.
            if path.suffix != _LOCK or path.stat().st_mtime < time.time() - 60:
                lock = _lock_of(path)
                lock.acquire()
                _remove(path.with_suffix(""), lock)


def is_in_use(folder: Path) -> bool:
    """Whether a live process has a `scratch` file in `folder`."""
    sweep(folder)
    return any(path.suffix != _LOCK for path in folder.glob(f"{PARTIAL}*"))


@contextmanager
def replacing(path: Path, disk: str | None = None) -> Iterator[IO[bytes]]:
    """Yield a file of mode 600, which atomically replaces `path` if the block raises no error.

    If the disk is full, the error calls it `disk`, or by default names the folder.
    """
    with reporting_full_disk(disk or f"The disk that holds {path.absolute().parent}"):
        with scratch(path.parent) as (file, partial):
            yield file
            file.flush()
            os.fsync(file)
            file.close()  # Windows renames no open file.
            partial.replace(path)
        _sync_folder(path.parent)


def overwrite(path: Path, data: bytes) -> None:
    """Create or replace a file of mode 600, in one step."""
    with replacing(path) as file:
        file.write(data)


def require_writable(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InvalidInputError(
            f"Cannot write in {path.parent}: {error.strerror}. Choose another place."
        ) from error


def require_new(path: Path) -> None:
    """Refuse a path that exists or is unwritable. Call it before long work, or the work is lost."""
    if path.exists():
        raise ConflictError(f"{path} already exists. Choose another name, or move that file.")
    require_writable(path)


def save(path: str | Path, data: bytes) -> None:
    """Write a file of mode 600. An existing file is refused, unless it holds the same bytes."""
    path = Path(path)
    if path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
        return
    require_new(path)
    overwrite(path, data)


def _lock_of(partial: Path) -> BaseFileLock:
    return FileLock(partial.with_suffix(_LOCK), blocking=False, thread_local=False)


def _remove(partial: Path, lock: BaseFileLock) -> None:
    try:
        partial.unlink(missing_ok=True)
    finally:
        lock.release()
    with suppress(OSError):
        partial.with_suffix(_LOCK).unlink()


def _sync_folder(folder: Path) -> None:
    if os.name == "nt":  # Windows cannot open a folder in this way.
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def file_name(parts: Iterable[str], suffix: str) -> str:
    """Make a file name from names that people typed. It cannot lead out of its folder."""
    stem = "-".join(re.sub(r"\W+", "-", part)[:35].strip("-") for part in parts).strip("-")
    return f"{stem or 'prompt'}.{suffix}"


def as_cell(value: object) -> object:
    """Escape a CSV value, because a spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
