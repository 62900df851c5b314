"""The files of a folder, a zip or a tar. Nothing is ever extracted under an entry's own name."""

import lzma
import os
import re
import stat
import struct
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from wvprompt.errors import InvalidInputError, TooLargeError
from wvprompt.files import size as in_words
from wvprompt.images import MAX_IMAGE_BYTES
from wvprompt.prompting.datasets.scratch import Scratch

MAX_ENTRIES = 500_000
MAX_EXPANDED_BYTES = 16 * 2**30
MAX_PATH_LENGTH = 1024
MAX_PARQUET_BYTES = 2**30

_MAX_ZIP_INDEX_BYTES = 200 * MAX_ENTRIES
_MAX_TAR_HEADER_BYTES = 2**20
_CLUTTER = re.compile(
    r"(^|/)(__macosx|@eadir|thumbs\.db|desktop\.ini|icon\r|\._[^/]*"
    r"|\.(ds_store|git[a-z]*|venv|cache|ipynb_checkpoints))(/|$)",
    re.IGNORECASE,
)
# What zipfile, tarfile and their decompressors raise on a damaged archive.
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    struct.error,
    EOFError,
    OSError,
    ValueError,
    OverflowError,
    NotImplementedError,
    RecursionError,
)
_allowance: ContextVar[int | None] = ContextVar("allowance", default=None)


@dataclass(frozen=True, slots=True, eq=False)
class File:
    """A dataset's file or, with a final `/`, a folder, so that a warning can name an empty one."""

    path: str
    read: Callable[[], bytes] = bytes
    # Whether the path is in a code page that its zip does not name.
    garbled: bool = False

    @property
    def folder(self) -> str:
        return self.path.rpartition("/")[0]

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0] or self.name


def list_files(source: Path) -> list[File]:
    """List every file but clutter, sorted by path. An archive's kind is told from its content."""
    if source.is_dir():
        files = list(_walk(source, "", (), Budget()))
    else:
        with source.open("rb") as stream:
            magic = stream.read(4)
        if magic == b"PAR1":
            return [File("data.parquet", partial(_read_file, str(source), "data.parquet"))]
        files = _list_zip(source) if magic in (b"PK\x03\x04", b"PK\x05\x06") else _list_tar(source)
    return sorted(files, key=lambda file: file.path)


def tidy(name: str) -> str:
    """Normalise a path's separators and Unicode form, whichever system wrote it."""
    text = name.encode(errors="surrogateescape").decode(errors="replace")
    parts = unicodedata.normalize("NFC", text).replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", "."))


@contextmanager
def expanding_at_most(size: int | None) -> Iterator[None]:
    """Lower the limit for the archives and Parquet files that the block opens, as for uploads."""
    before = _allowance.set(size)
    try:
        yield
    finally:
        _allowance.reset(before)


@dataclass
class Budget:
    """Counts entries and the bytes that they expand to, and raises at either limit."""

    entries: int = 0
    size: int = 0

    def spend(self, size: int, entries: int = 1) -> None:
        self.entries += entries
        self.size += size
        if self.entries > MAX_ENTRIES:
            raise TooLargeError(f"The dataset has more than {MAX_ENTRIES:,} entries.")
        if self.size > MAX_EXPANDED_BYTES:
            raise TooLargeError(f"The archive expands past {MAX_EXPANDED_BYTES // 2**30} GiB.")
        if (allowed := _allowance.get()) is not None and self.size > allowed:
            raise TooLargeError(
                f"The upload unpacks to over {in_words(allowed)}, which is too much for its own "
                "size. Save its images as PNG or JPEG, or archive them with no compression."
            )


def _limit(path: str) -> int:
    return MAX_PARQUET_BYTES if path.lower().endswith(".parquet") else MAX_IMAGE_BYTES


def _too_large(path: str) -> bytes:
    raise TooLargeError(f"The file is larger than {_limit(path) // 2**20:,} MiB.")


def _entry_path(name: str, *, link: bool) -> str:
    """Check and tidy an archive entry's path. Returns "" for an entry to ignore."""
    path = tidy(name)
    if len(path) > MAX_PATH_LENGTH:
        raise TooLargeError(f"An entry's path is longer than {MAX_PATH_LENGTH:,} characters.")
    if re.match(r"[/\\]|[A-Za-z]:[/\\]", name) or ".." in path.split("/"):
        raise InvalidInputError(f"The entry {name!r} points outside the archive.")
    if _CLUTTER.search(path) or (link and "/." in f"/{path}"):
        return ""
    if link:
        raise InvalidInputError(f"The entry {name!r} is a link. Archive the file itself.")
    return path


def _walk(folder: Path, prefix: str, above: tuple[Path, ...], budget: Budget) -> Iterator[File]:
    real = folder.resolve()
    if any(parent.is_relative_to(real) for parent in above):  # a link back up
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            budget.spend(0)  # A folder is on disk already, so its size has no limit.
            if _CLUTTER.search(entry.name):
                continue
            path = prefix + tidy(entry.name)
            # A broken or circular link is listed, so that reading it reports its name.
            if Path(entry).is_dir() if entry.is_symlink() else entry.is_dir():
                yield File(f"{path}/")
                yield from _walk(Path(entry), f"{path}/", (*above, real), budget)
            elif entry.is_symlink() or entry.is_file():
                yield File(path, partial(_read_file, entry.path, path))


def _read_file(location: str, path: str) -> bytes:
    file = Path(location)
    try:
        return _too_large(path) if file.stat().st_size > _limit(path) else file.read_bytes()
    except OSError as error:
        raise InvalidInputError(f"The file cannot be read: {error.strerror}.") from error


def _list_zip(source: Path) -> list[File]:
    try:
        _check_zip_index(source)
        archive = zipfile.ZipFile(source)
    except _DAMAGE as error:
        raise InvalidInputError(f"The zip is damaged or incomplete: {error}") from error
    entries = archive.infolist()
    Budget().spend(sum(entry.file_size for entry in entries), len(entries))
    files = []
    for entry in entries:
        name, garbled = entry.filename, False
        if not entry.flag_bits & 0x800:
            # macOS and Info-ZIP write UTF-8 names without setting the flag that says so.
            try:
                name = name.encode("cp437").decode()
            except UnicodeError as error:  # Only on encoding, if zipfile found a Unicode name.
                garbled = isinstance(error, UnicodeDecodeError)
        path = _entry_path(name, link=stat.S_ISLNK(entry.external_attr >> 16))
        if not path or name.endswith(("/", "\\")):
            files += [File(f"{path}/")] if path else []
            continue
        if entry.flag_bits & 1:
            raise InvalidInputError("The zip has a password. Make it again without one.")
        # zipfile puts no bound on what one read of the other methods expands to.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InvalidInputError("The zip is not compressed with Deflate. Make it again so.")
        files.append(File(path, partial(_read_entry, archive, entry), garbled))
    return files


def _check_zip_index(source: Path) -> None:
    """Refuse a huge index before ZipFile parses it all. No public API gives its size."""
    with source.open("rb") as stream:
        end = zipfile._EndRecData(stream)  # type: ignore[attr-defined]
    if end:
        entries, index_bytes = end[4:6]
        Budget().spend(0, entries)
        if index_bytes > _MAX_ZIP_INDEX_BYTES:
            raise TooLargeError(f"The zip's index is too large for {MAX_ENTRIES:,} entries.")


def _read_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    if entry.file_size > _limit(entry.filename):
        return _too_large(entry.filename)
    try:
        with archive.open(entry) as stream:
            # Asking for the stated size bounds an entry that understates it.
            return stream.read(entry.file_size)
    except _DAMAGE as error:
        raise InvalidInputError(f"The zip entry is damaged: {error}") from error


def _list_tar(source: Path) -> list[File]:
    """List a tar's files, copying them to a scratch file: a compressed tar reads only forwards."""
    scratch = Scratch()
    return [
        File(path, partial(_too_large, path) if data is None else scratch.keep(data))
        for path, data in _read_tar(source)
    ]


def _read_tar(source: Path) -> Iterator[tuple[str, bytes | None]]:
    budget = Budget()

    class Header(tarfile.TarInfo):
        """Checks each header's size first, since tarfile would read a name of any length."""

        def _proc_member(self, archive: tarfile.TarFile) -> Self:
            if self.size < 0 or (not self.isreg() and self.size > _MAX_TAR_HEADER_BYTES):
                raise InvalidInputError("The tar has a header of an impossible size.")
            budget.spend(0 if self.isreg() else self.size, entries=0)
            return super()._proc_member(archive)  # type: ignore[misc,no-any-return]

    try:
        with tarfile.open(source, tarinfo=Header) as archive:
            while entry := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                budget.spend(max(entry.size, 0))
                path = _entry_path(entry.name, link=entry.issym() or entry.islnk())
                if path and entry.isdir():
                    yield f"{path}/", b""
                elif path and (stream := archive.extractfile(entry)):
                    yield path, None if entry.size > _limit(path) else stream.read()
            # tarfile takes a cut or damaged header for the end, which is really a block of zeros.
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it ends early")
    except _DAMAGE as error:
        if not budget.entries:
            raise InvalidInputError("The dataset is not a folder, a zip or a tar.") from error
        raise InvalidInputError(f"The tar is damaged or incomplete: {error}") from error
