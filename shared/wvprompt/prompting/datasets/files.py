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
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

from wvprompt.errors import InvalidInputError, TooLargeError
from wvprompt.images import MAX_IMAGE_BYTES
from wvprompt.prompting.datasets.scratch import Scratch

MAX_ENTRIES = 500_000
MAX_EXPANDED_BYTES = 16 * 2**30
MAX_PATH_LENGTH = 1024

_MAX_ZIP_INDEX_BYTES = 200 * MAX_ENTRIES
_MAX_TAR_HEADER_BYTES = 2**20
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "icon\r"}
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


@dataclass(frozen=True, slots=True)
class File:
    path: str
    read: Callable[[], bytes] = field(compare=False)


def list_files(source: Path) -> list[File]:
    """Every file but clutter, in the order of their paths. An archive's kind is in its content."""
    if source.is_dir():
        files = list(_walk(source, "", (), _Budget(expanded=False)))
    else:
        with source.open("rb") as stream:
            is_zip = stream.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
        files = _list_zip(source) if is_zip else _list_tar(source)
    return sorted(files, key=lambda file: file.path)


def tidy(name: str) -> str:
    """One spelling of a path, whichever system wrote it."""
    text = name.encode(errors="surrogateescape").decode(errors="replace")
    parts = unicodedata.normalize("NFC", text).replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", "."))


@dataclass
class _Budget:
    # A folder is on disk already, so only its number of files is limited.
    expanded: bool = True
    entries: int = 0
    size: int = 0

    def spend(self, size: int, entries: int = 1) -> None:
        self.entries += entries
        self.size += size
        if self.entries > MAX_ENTRIES:
            raise TooLargeError(f"The dataset has more than {MAX_ENTRIES:,} entries.")
        if self.expanded and self.size > MAX_EXPANDED_BYTES:
            raise TooLargeError(f"The archive expands past {MAX_EXPANDED_BYTES // 2**30} GiB.")


def _is_clutter(path: str) -> bool:
    return any(part.startswith(".") or part.lower() in _CLUTTER for part in path.split("/"))


def _too_large() -> bytes:
    raise TooLargeError(f"The file is larger than {MAX_IMAGE_BYTES // 2**20} MiB.")


def _entry_path(name: str, *, link: bool) -> str:
    path = tidy(name)
    if len(path) > MAX_PATH_LENGTH:
        raise TooLargeError(f"An entry's path is longer than {MAX_PATH_LENGTH:,} characters.")
    if re.match(r"[/\\]|[A-Za-z]:[/\\]", name) or ".." in path.split("/"):
        raise InvalidInputError(f"The entry {name!r} points outside the archive.")
    if link and not _is_clutter(path):
        raise InvalidInputError(f"The entry {name!r} is a link. Archive the file itself.")
    return path


def _walk(folder: Path, prefix: str, above: tuple[Path, ...], budget: _Budget) -> Iterator[File]:
    real = folder.resolve()
    if real in above:  # a link back to a parent
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            budget.spend(0)
            if _is_clutter(entry.name):
                continue
            path = prefix + tidy(entry.name)
            if entry.is_dir():
                yield from _walk(Path(entry), f"{path}/", (*above, real), budget)
            elif entry.is_file() or entry.is_symlink():
                yield File(path, partial(_read_file, entry.path))


def _read_file(location: str) -> bytes:
    path = Path(location)
    try:
        return _too_large() if path.stat().st_size > MAX_IMAGE_BYTES else path.read_bytes()
    except OSError as error:
        raise InvalidInputError(f"The file cannot be read: {error.strerror}.") from error


def _list_zip(source: Path) -> list[File]:
    try:
        _check_zip_index(source)
        archive = zipfile.ZipFile(source)
    except _DAMAGE as error:
        raise InvalidInputError(f"The zip is damaged or incomplete: {error}") from error
    entries = archive.infolist()
    _Budget().spend(sum(entry.file_size for entry in entries), len(entries))
    files = []
    for entry in entries:
        name = entry.filename
        if not entry.flag_bits & 0x800:
            # macOS and Info-ZIP write UTF-8 names without setting the flag that says so.
            with suppress(UnicodeError):
                name = name.encode("cp437").decode()
        path = _entry_path(name, link=stat.S_ISLNK(entry.external_attr >> 16))
        if not path or name.endswith(("/", "\\")) or _is_clutter(path):
            continue
        if entry.flag_bits & 1:
            raise InvalidInputError("The zip has a password. Make it again without one.")
        # zipfile puts no bound on what one read of the other methods expands to.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InvalidInputError("The zip is not compressed with Deflate. Make it again so.")
        files.append(File(path, partial(_read_entry, archive, entry)))
    return files


def _check_zip_index(source: Path) -> None:
    """ZipFile parses the whole index on opening, and has no public way to ask its size first."""
    with source.open("rb") as stream:
        end = zipfile._EndRecData(stream)  # type: ignore[attr-defined]
    if end:
        entries, index_bytes = end[4:6]
        _Budget().spend(0, entries)
        if index_bytes > _MAX_ZIP_INDEX_BYTES:
            raise TooLargeError(f"The zip's index is too large for {MAX_ENTRIES:,} entries.")


def _read_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    if entry.file_size > MAX_IMAGE_BYTES:
        return _too_large()
    try:
        with archive.open(entry) as stream:
            # Asking for the stated size bounds an entry that understates it.
            return stream.read(entry.file_size)
    except _DAMAGE as error:
        raise InvalidInputError(f"The zip entry is damaged: {error}") from error


def _list_tar(source: Path) -> list[File]:
    """A compressed tar reads only forwards, so its files are copied to a scratch file."""
    scratch = Scratch()
    return [
        File(path, _too_large if data is None else scratch.keep(data))
        for path, data in _read_tar(source)
    ]


def _read_tar(source: Path) -> Iterator[tuple[str, bytes | None]]:
    budget = _Budget()

    class Header(tarfile.TarInfo):
        """Charges each header before tarfile acts on it: it reads long names whole, unasked."""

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
                if path and not _is_clutter(path) and (stream := archive.extractfile(entry)):
                    yield path, None if entry.size > MAX_IMAGE_BYTES else stream.read()
            # tarfile takes a cut or damaged header for the end, which is really a block of zeros.
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it ends early")
    except _DAMAGE as error:
        if not budget.entries:
            raise InvalidInputError("The dataset is not a folder, a zip or a tar.") from error
        raise InvalidInputError(f"The tar is damaged or incomplete: {error}") from error
