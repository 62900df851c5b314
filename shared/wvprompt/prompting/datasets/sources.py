"""What a user may give as a dataset, and which of its files are images and tables."""

import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from wvprompt.errors import InvalidInputError, TooLargeError
from wvprompt.prompting.datasets.files import File, list_files, tidy

NAMED_SETS = ("digits", "cifar10", "svhn", "eurosat")

_TEXT_TABLES = (".csv", ".tsv", ".jsonl", ".manifest")
# Notes and annotations often lie among images. Any other file is checked as an image.
_NOT_AN_IMAGE = re.compile(
    r"\.(txt|md|rst|csv|tsv|jsonl?|parquet|xml|ya?ml|html?|pdf|xlsx?|docx?|py|ipynb|log|xmp|aae)$"
    r"|\.(manifest|lst|ndjson)$"
    r"|(^|/)(readme|licen[cs]e|notice|copying)$|/$",
    re.IGNORECASE,
)
_ANNOTATIONS = re.compile(r"(?!readme|licen[cs]e).*\.(txt|lst|(nd)?json|xml|xlsx?)", re.IGNORECASE)
# `.22 LR` and `.NET` are the names of classes, not of hidden folders.
_HIDDEN = re.compile(r"(^|/)\.(?!\d|[A-Z]+\b)")


def is_hidden(file: File) -> bool:
    return bool(_HIDDEN.search(file.path))


def may_be_image(file: File) -> bool:
    return not _NOT_AN_IMAGE.search(file.path)


def is_table(file: File) -> bool:
    return file.path.lower().endswith((*_TEXT_TABLES, ".parquet"))


def may_hold_labels(file: File) -> bool:
    return is_table(file) or bool(_ANNOTATIONS.fullmatch(file.name))


def is_text_table(source: str | Path) -> bool:
    """Whether the source is a text table. Given by its path, it overrules the folders beside it."""
    return str(source).lower().endswith(_TEXT_TABLES) and Path(source).expanduser().is_file()


def read_path(source: str | Path) -> tuple[str, list[File]]:
    """A name for the dataset, and its files."""
    path = Path(source).expanduser()
    try:
        if not path.exists():
            raise InvalidInputError(
                f"There is no dataset at {str(source)!r}. Give a folder, a zip, a tar, a CSV, "
                f"or one of {', '.join(NAMED_SETS)}."
            )
        if is_text_table(path):
            beside = list_files(path.parent)
            return path.stem, [f for f in beside if may_be_image(f) or f.path == tidy(path.name)]
        return path.resolve().name if path.is_dir() else archive_name(path.name), list_files(path)
    except OSError as error:
        if error.filename is None:  # Not the dataset's fault: a full disk, say.
            raise
        raise InvalidInputError(f"Cannot read {error.filename!r}: {error.strerror}.") from error


def archive_name(filename: str) -> str:
    return Path(filename).stem.removesuffix(".tar")


@contextmanager
def packed(source: str | Path) -> Iterator[tuple[str, IO[bytes]]]:
    """The dataset's name, and the dataset as one archive to upload."""
    path = Path(source).expanduser()
    if path.is_file() and not is_text_table(path):
        with path.open("rb") as stream:
            yield archive_name(path.name), stream
        return
    name, files = read_path(source)
    with tempfile.TemporaryFile() as scratch:
        with zipfile.ZipFile(scratch, "w") as archive:
            for file in files:
                # A file that is not read, or cannot be, is sent empty, so a warning can name it.
                data = b""
                if (may_be_image(file) or may_hold_labels(file)) and not is_hidden(file):
                    with suppress(InvalidInputError, TooLargeError):
                        data = file.read()
                archive.writestr(zipfile.ZipInfo(file.path), data)
        scratch.seek(0)
        yield name, scratch
