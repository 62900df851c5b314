"""What a user points a command at: text files and datasets."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Any

import typer

from wvprompt.errors import InvalidInputError, TooLargeError
from wvprompt.formats.dataset_options import Layout
from wvprompt_cli.output import note, print_table, progress_bar, say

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


def read_dataset(
    source: str | Path,
    skip_broken: bool = False,
    layout: Layout | None = None,
    label_column: str | None = None,
    file_column: str | None = None,
) -> "Dataset":
    from wvprompt.prompting.datasets import AmbiguousDatasetError, BrokenImagesError, open_dataset

    try:
        with progress_bar() as progress:
            dataset = open_dataset(
                source,
                layout=layout,
                label_column=label_column,
                file_column=file_column,
                skip_broken=skip_broken,
                progress=progress,
            )
    except AmbiguousDatasetError as error:
        message = error.explain(lambda name, value: f"--{name.replace('_', '-')} {quote(value)}")
        raise InvalidInputError(message) from None
    except BrokenImagesError as error:
        error.add_note("To go on without them, add --skip-broken.")
        raise
    for item in dataset.skipped:
        note(f"Skipped {item.path!r}: {item.reason}")
    return dataset


def read_for_training(source: str | Path, skip_broken: bool, **options: Any) -> "Dataset":
    dataset = read_dataset(source, skip_broken, **options)
    dataset.require_trainable()
    with redirect_stdout(sys.stderr):
        describe(dataset)
    return dataset


def describe(dataset: "Dataset") -> None:
    splits = (dataset.train, dataset.val, dataset.test)
    rows = zip(dataset.classes, *(split.counts() for split in splits), strict=True)
    print_table(["class", "train", "validation", "test"], rows)
    say(
        f"\n{dataset.name}: {len(dataset.classes):,} classes, with {len(dataset.train):,} images "
        f"to train on, {len(dataset.val):,} to validate and {len(dataset.test):,} to test."
    )
    say("The test split is its own." if dataset.has_test else "The test split was cut from it.")
    for origin, count in dataset.origins.items():
        say(f"Labels from {origin} ({count:,} images).")
    for warning in dataset.warnings:
        say(f"Warning: {warning}")
