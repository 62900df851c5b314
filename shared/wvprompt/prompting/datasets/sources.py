"""What a user may give as a dataset."""

import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from wvprompt.errors import InvalidInputError, TooLargeError
from wvprompt.prompting.datasets.files import File, list_files, tidy
from wvprompt.prompting.datasets.layout import may_be_image
from wvprompt.prompting.datasets.table import is_table

NAMED_SETS = ("digits", "cifar10", "svhn", "eurosat")


def read_path(source: str | Path) -> tuple[str, list[File]]:
    """A name for the dataset, and its files."""
    path = Path(source).expanduser()
    if not path.exists():
        raise InvalidInputError(
            f"There is no dataset at {str(source)!r}. Give a folder, a zip, a tar, a CSV, "
            f"or one of {', '.join(NAMED_SETS)}."
        )
    try:
        if path.is_dir():
            return path.resolve().name, list_files(path)
        if is_table(path.name):
            beside = list_files(path.parent)
            return path.stem, [f for f in beside if may_be_image(f) or f.path == tidy(path.name)]
        return archive_name(path.name), list_files(path)
    except PermissionError as error:
        raise InvalidInputError(f"You may not read {error.filename!r}.") from error


def archive_name(filename: str) -> str:
    return Path(filename).stem.removesuffix(".tar")


@contextmanager
def packed(source: str | Path) -> Iterator[tuple[str, IO[bytes]]]:
    """The dataset's name, and the dataset as one archive to upload."""
    path = Path(source).expanduser()
    if path.is_file() and not is_table(path.name):
        with path.open("rb") as stream:
            yield archive_name(path.name), stream
        return
    name, files = read_path(source)
    with tempfile.TemporaryFile() as scratch:
        with zipfile.ZipFile(scratch, "w") as archive:
            for file in files:
                if may_be_image(file) or is_table(file.path):
                    data = b""
                    # An unreadable file is sent empty, and so is named among the broken ones.
                    with suppress(InvalidInputError, TooLargeError):
                        data = file.read()
                    archive.writestr(zipfile.ZipInfo(file.path), data)
        scratch.seek(0)
        yield name, scratch
