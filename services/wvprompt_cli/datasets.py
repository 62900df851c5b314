"""The options that say how to read a dataset, and a printed summary of what was read."""

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, fields
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from wvprompt.errors import InvalidInputError
from wvprompt.formats.dataset_options import Layout
from wvprompt_cli.output import note, print_table, progress_bar, say

if TYPE_CHECKING:
    from wvprompt.prompting.datasets import Dataset

DATASET = "A folder, zip, tar or table of labelled images, or digits, cifar10, svhn or eurosat."
# Text and not a Path, which would turn the folder `./digits` into the named set.
Data = Annotated[str, Argument(help=DATASET)]


@dataclass
class Labels:
    """Where the labels come from, for a dataset that could be read in two ways."""

    layout: Annotated[Layout | None, Option(help="Where the labels are, if it is unclear.")] = None
    label_column: Annotated[str | None, Option(help="The table's column of labels.")] = None
    file_column: Annotated[str | None, Option(help="The table's column of images.")] = None

    @property
    def given(self) -> dict[str, Any]:
        return {each.name: value for each in fields(Labels) if (value := getattr(self, each.name))}


@dataclass
class Reader(Labels):
    skip_broken: Annotated[
        bool, Option("--skip-broken", help="Leave out images that cannot be read.")
    ] = False

    def read(self, source: str | Path, **labels: Any) -> "Dataset":
        """Open a dataset. `labels` override the options, as when a bundle recorded them."""
        from wvprompt.prompting import datasets

        try:
            with progress_bar() as progress:
                dataset = datasets.open_dataset(
                    source, skip_broken=self.skip_broken, progress=progress, **self.given | labels
                )
        except datasets.AmbiguousDatasetError as error:
            text = error.explain(lambda name, value: f"--{name.replace('_', '-')} {quote(value)}")
            raise InvalidInputError(text) from None
        except datasets.BrokenImagesError as error:
            error.add_note("To go on without them, add --skip-broken.")
            raise
        for item in dataset.skipped:
            note(f"Skipped {item.path!r}: {item.reason}")
        return dataset

    def read_for_training(self, source: str | Path, **labels: Any) -> "Dataset":
        dataset = self.read(source, **labels)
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
