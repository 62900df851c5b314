"""What a user points a command at: text files and datasets."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from wvprompt.errors import InvalidInputError, TooLargeError
from wvprompt_cli.output import note, progress_bar

if TYPE_CHECKING:
    from wvprompt.prompting.datasets import Dataset

MAX_TEXT_BYTES = 2**20


def read_bytes(path: Path, limit: int) -> bytes:
    """`-` is standard input."""
    with typer.get_binary_stream("stdin") if str(path) == "-" else path.open("rb") as stream:
        data = stream.read(limit + 1)
    if len(data) > limit:
        raise TooLargeError(f"{path} is over the limit of {limit // 2**20} MiB.")
    return data


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank, whichever editor saved them."""
    data = read_bytes(path, MAX_TEXT_BYTES)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise InvalidInputError(f"{path} is not UTF-8 text. Save it in that encoding.") from None
    return [line.strip() for line in text.splitlines() if line.strip()]


def read_dataset(source: str | Path, skip_broken: bool = False) -> "Dataset":
    from wvprompt.prompting.datasets import BrokenImagesError, open_dataset

    try:
        with progress_bar() as progress:
            dataset = open_dataset(source, skip_broken=skip_broken, progress=progress)
    except BrokenImagesError as error:
        error.add_note("To go on without them, add --skip-broken.")
        raise
    for item in dataset.skipped:
        note(f"Skipped {item.path!r}: {item.reason}")
    return dataset


def read_for_training(source: str | Path, skip_broken: bool) -> "Dataset":
    dataset = read_dataset(source, skip_broken)
    dataset.require_trainable()
    note(
        f"{dataset.name}: {len(dataset.classes):,} classes, with {len(dataset.train):,} images to "
        f"train on, {len(dataset.val):,} to validate and {len(dataset.test):,} to test."
    )
    for warning in dataset.warnings:
        note(f"Warning: {warning}")
    return dataset
