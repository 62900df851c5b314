"""An owner's files on a local disk. Each is written whole and private, and replaces no other."""

import tempfile
from pathlib import Path

from wvprompt.errors import ConflictError, InvalidInputError
from wvprompt.files import replacing


def require_writable(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InvalidInputError(
            f"Cannot write in {path.parent}: {error.strerror}. Choose another place."
        ) from error


def require_new(path: Path) -> None:
    """Call it before long work, so that the work is not lost for want of a place to put it."""
    if path.exists():
        raise ConflictError(f"{path} already exists. Choose another name, or move that file.")
    require_writable(path)


def save(path: str | Path, data: bytes) -> None:
    """Write a file of mode 600. One that is there already must hold these very bytes."""
    path = Path(path)
    if path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
        return
    require_new(path)
    with replacing(path) as file:
        file.write(data)
