"""A checked dataset and its splits."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wvprompt.errors import InvalidInputError
from wvprompt.formats.dataset_options import DatasetOptions
from wvprompt.images import stored_size
from wvprompt.progress import Progress, silent
from wvprompt.prompting.datasets.files import File
from wvprompt.prompting.datasets.names import SplitName
from wvprompt.prompting.datasets.pixels import Indices, PixelCache, Pixels

# The origin of labels that are a model's own answers, for images that came with none.
OWN_ANSWERS = "the model's own answers"


def some(names: Iterable[str], shown: int = 5) -> str:
    """Quote the first few names, and count the rest, for a message."""
    names = list(names)
    rest = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(map(repr, names[:shown])) + rest


class AmbiguousDatasetError(InvalidInputError):
    """The labels can be read in several ways. A reading is (option, value, what it would read)."""

    def __init__(self, why: str, readings: Iterable[tuple[str, str, Iterable[str]]]) -> None:
        self.why = why
        self.readings = [(name, value, some(sorted(set(read)))) for name, value, read in readings]
        super().__init__(self.explain(lambda name, value: f"{name} {value!r}"))

    def explain(self, spell: Callable[[str, str], str]) -> str:
        lines = [f"With {spell(*option)}: {read}." for *option, read in self.readings[:12]]
        return "\n".join([self.why, *lines])


@dataclass(frozen=True, slots=True)
class Example:
    file: File
    label: str
    split: SplitName = "train"
    origin: str = "folders"


@dataclass
class Labels:
    examples: list[Example]
    warnings: list[str] = field(default_factory=list)
    layout: str = "table"
    # Set if the folders can be read in two ways. It is raised unless tables give all the labels.
    doubt: AmbiguousDatasetError | None = None


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


@dataclass(frozen=True, eq=False)
class Split:
    """Labelled images. Their order is fixed by their content, and so is as good as shuffled."""

    classes: list[str]
    labels: NDArray[np.int64]
    # The first eight bytes of each file's SHA-256, by which a later job recognises the image.
    hashes: NDArray[np.int64]
    _rows: NDArray[np.int64]
    _cache: PixelCache

    def __len__(self) -> int:
        return len(self.labels)

    def file(self, index: int) -> File:
        return self._cache.files[int(self._rows[index])]

    def counts(self) -> list[int]:
        """The number of images of each class."""
        return [int(count) for count in np.bincount(self.labels, minlength=len(self.classes))]

    def take(self, indices: Indices) -> "Split":
        labels, hashes, rows = (each[indices] for each in (self.labels, self.hashes, self._rows))
        return replace(self, labels=labels, hashes=hashes, _rows=rows)

    def relabel(self, classes: Sequence[str]) -> "Split":
        """The same images, with labels that index `classes`, matched by name."""
        position = {name: index for index, name in enumerate(classes)}
        present = [name for name, count in zip(self.classes, self.counts(), strict=True) if count]
        if unknown := [name for name in present if name not in position]:
            raise InvalidInputError(
                f"The dataset has classes that the prompt does not: {some(unknown)}. "
                f"The prompt's classes are {some(classes, 20)}."
            )
        renumber = np.array([position.get(name, -1) for name in self.classes], dtype=np.int64)
        return replace(self, classes=list(classes), labels=renumber[self.labels])

    def decoded(self, side: int, *, progress: Progress = silent, **fitting: Any) -> Pixels:
        """Decode and fit to `side`, or less if all the images are squares of one smaller size."""
        return self._cache.decoded(self._rows, side, progress, fitting)


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    classes: list[str]
    train: Split
    val: Split
    test: Split
    everything: Split
    # Whether the source set its own test images apart.
    has_test: bool
    skipped: list[Skipped]
    warnings: list[str]
    # How many labels came from the folders, and from each table's column.
    origins: dict[str, int]
    options: DatasetOptions = field(default_factory=DatasetOptions)

    @property
    def labelled(self) -> bool:
        """False where a model's own answers stand in for the labels."""
        return OWN_ANSWERS not in self.origins

    def typical_side(self) -> int:
        """The median of the shorter side of some training images, read from their headers."""
        files = (self.train.file(index) for index in range(min(len(self.train), 32)))
        return int(np.median([min(stored_size(file.read())) for file in files]))

    def unseen(self, trained_on: NDArray[np.int64] | None) -> "Dataset":
        """Drop the validation and test images whose hashes are in `trained_on`.

        The splits shift as a dataset grows, and a prompt would look too good on its training
        images.
        """
        if trained_on is None:
            return self
        val, test = (
            split.take(np.flatnonzero(~np.isin(split.hashes, trained_on)))
            for split in (self.val, self.test)
        )
        if (len(self.val) and not len(val)) or (len(self.test) and not len(test)):
            raise InvalidInputError(
                "The prompt was trained on all of this dataset's validation or test images, so "
                "they cannot measure it. Add images that it has not seen."
            )
        return replace(self, val=val, test=test)

    def require_trainable(self) -> None:
        """Raise if too small to train on. Such a dataset still opens, since it can evaluate."""
        if len(self.classes) < 2:
            raise InvalidInputError(
                f"Training needs two classes or more, and the only one is {some(self.classes)}. "
                "Put each class in its own folder, list the labels in a CSV, or choose a layout."
                + "".join(f"\n{warning}" for warning in self.warnings)
            )
        if not (len(self.val) and len(self.test)):
            raise InvalidInputError(
                "The dataset is too small to hold any image out of training. "
                "Each class needs at least 3 different images, and works well from 50."
            )
