"""Writes and reads the zips of evidence packs and disclosures, in memory only."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import PurePosixPath

from wvprompt.errors import InvalidInputError, TooLargeError

_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def is_zip(data: bytes) -> bool:
    return data.startswith(b"PK")


def write(files: Mapping[str, bytes]) -> bytes:
    """Zip the files reproducibly: the same files always give the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def read(data: bytes, limits: Mapping[str, int], kind: str) -> dict[str, bytes]:
    """Read the files named in `limits` (name to largest size), from any folder of the zip."""
    found: dict[str, bytes] = {}
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for member in archive.infolist():
                if (name := PurePosixPath(member.filename.replace("\\", "/")).name) not in limits:
                    continue
                if name in found:  # A reader might open the one that was not checked.
                    raise InvalidInputError(f"This {kind} holds {name} twice.")
                if member.file_size > limits[name]:
                    raise TooLargeError(f"In a {kind}, {name} is at most {limits[name]:,} bytes.")
                if member.compress_type not in _METHODS:  # Others inflate without limit.
                    raise InvalidInputError(f"This {kind} is compressed in an unusual way.")
                with archive.open(member) as file:
                    found[name] = file.read(member.file_size + 1)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise InvalidInputError(f"This is not a {kind}, or it is damaged: {error}") from error
    return found
