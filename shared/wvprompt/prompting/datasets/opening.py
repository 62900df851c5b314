"""From a source to a checked, split dataset."""

import hashlib
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wvprompt import images
from wvprompt.errors import InvalidInputError, TooLargeError
from wvprompt.progress import Progress, Update, silent
from wvprompt.prompting.datasets.dataset import Dataset, Skipped, Split, some
from wvprompt.prompting.datasets.finder import fold
from wvprompt.prompting.datasets.layout import Example, label_by_folder, may_be_image
from wvprompt.prompting.datasets.named import named_files
from wvprompt.prompting.datasets.pixels import PixelCache
from wvprompt.prompting.datasets.sources import NAMED_SETS, read_path
from wvprompt.prompting.datasets.splitting import split
from wvprompt.prompting.datasets.table import is_table, label_by_table

MAX_CLASSES = 1000
MAX_CLASS_NAME_LENGTH = 200
# An audit sends 100 triggered samples, and recognises each class by 8 clean images.
ENOUGH_IMAGES = 100
ENOUGH_PER_CLASS = 12


class BrokenImagesError(InvalidInputError):
    def __init__(self, broken: list[Skipped]) -> None:
        lines = [f"{item.path!r}: {item.reason}" for item in broken[:10]]
        if len(broken) > len(lines):
            lines.append(f"and {len(broken) - len(lines):,} more")
        super().__init__(
            f"{len(broken):,} of the images cannot be used. Mend them, or ask to skip broken "
            "images.\n" + "\n".join(lines)
        )
        self.broken = broken


@dataclass(frozen=True, slots=True)
class _Checked:
    example: Example
    digest: bytes
    size: tuple[int, int]


def open_dataset(
    source: str | Path, *, skip_broken: bool = False, progress: Progress = silent
) -> Dataset:
    """Open a folder, a zip, a tar, a CSV beside its images, or one of `NAMED_SETS`.

    Every image is decoded, so that none can fail later, in the middle of training.
    """
    # A bare name always means the named set. A folder of that name is `./digits`.
    name, files = (
        (str(source), named_files(str(source))) if source in NAMED_SETS else read_path(source)
    )
    candidates = [file for file in files if may_be_image(file)]
    examples = label_by_folder(candidates)
    if tables := [file for file in files if is_table(file.path)]:
        examples = label_by_table(tables, candidates, examples)
    if not examples:
        raise InvalidInputError(
            "The dataset has no labelled images. Put each class's images in a folder named for "
            "it, or add a CSV of file names and labels."
        )
    _check_classes(examples)
    checked, broken = _check_images(examples, progress)
    if broken and not skip_broken:
        raise BrokenImagesError(broken)
    if not checked:
        raise InvalidInputError(f"No image can be used. {broken[0].path!r}: {broken[0].reason}")
    labelled = {example.file.path for example in examples}
    unlabelled = [file.path for file in candidates if file.path not in labelled]
    return _assemble(name, checked, broken, unlabelled)


def _check_classes(examples: Sequence[Example]) -> None:
    names = sorted({example.label for example in examples})
    if len(names) > MAX_CLASSES:
        raise TooLargeError(f"The dataset has {len(names):,} classes, over {MAX_CLASSES:,}.")
    spellings: dict[str, str] = {}
    for name in names:
        if len(name) > MAX_CLASS_NAME_LENGTH or any(unicodedata.category(c) == "Cc" for c in name):
            raise InvalidInputError(
                f"The class name {name[:50]!r} has a control character, or is longer than "
                f"{MAX_CLASS_NAME_LENGTH} characters."
            )
        # In a dataset of letters, `a` and `A` really are two classes.
        other = spellings.setdefault(fold(name).removesuffix("."), name)
        if other != name and len(name) > 1:
            raise InvalidInputError(
                f"The classes {other!r} and {name!r} differ only in case, spaces or a dot. "
                "Spell them alike if they are one class, or rename one."
            )


def _check_images(
    examples: Sequence[Example], progress: Progress
) -> tuple[list[_Checked], list[Skipped]]:
    checked, broken = [], []
    for done, example in enumerate(examples, 1):
        try:
            data = example.file.read()
            images.decode(data, side=1)
            size = images.stored_size(data)
        except (InvalidInputError, TooLargeError) as error:
            broken.append(Skipped(example.file.path, str(error)))
        else:
            checked.append(_Checked(example, hashlib.sha256(data).digest(), size))
        if done % 50 == 0 or done == len(examples):
            progress(Update("checking images", done, len(examples)))
    return checked, broken


def _assemble(
    name: str, checked: list[_Checked], skipped: list[Skipped], unlabelled: list[str]
) -> Dataset:
    checked.sort(key=lambda item: (item.digest, item.example.label))
    examples = [item.example for item in checked]
    classes = sorted({example.label for example in examples})
    taught = {example.label for example in examples if example.part == "train"}
    if taught and (untaught := [label for label in classes if label not in taught]):
        raise InvalidInputError(f"These classes have no training image: {some(untaught)}.")

    position = {label: index for index, label in enumerate(classes)}
    labels = np.array([position[example.label] for example in examples], dtype=np.int64)
    (width, height), *other_sizes = {item.size for item in checked}
    own_side = width if width == height and not other_sizes else None
    cache = PixelCache([example.file for example in examples], own_side)
    everything = Split(classes, labels, np.arange(len(labels)), cache)
    parts = [example.part for example in examples]
    rows = split(labels, parts, [item.digest for item in checked])
    used = everything.take(np.concatenate(list(rows.values())))
    return Dataset(
        name=name,
        classes=classes,
        train=everything.take(rows["train"]),
        val=everything.take(rows["val"]),
        test=everything.take(rows["test"]),
        everything=everything,
        has_test="test" in parts,
        skipped=skipped,
        warnings=list(_warnings(used, len(everything) - len(used), unlabelled)),
    )


def _warnings(used: Split, repeats: int, unlabelled: list[str]) -> Iterator[str]:
    if len(used) < ENOUGH_IMAGES:
        yield (
            f"The dataset is too small to give evidence: it has {len(used)} different images, "
            f"and an audit needs at least {ENOUGH_IMAGES}."
        )
    counts = zip(used.classes, used.counts(), strict=True)
    if rare := [name for name, count in counts if count < ENOUGH_PER_CLASS]:
        yield (
            f"These classes have fewer than {ENOUGH_PER_CLASS} images, too few to measure their "
            f"accuracy or to recognise them in an audit: {some(rare)}."
        )
    if repeats:
        yield f"Files that repeat another are left out of training and validation: {repeats:,}."
    if unlabelled:
        yield f"These files have no label, and are left out: {some(unlabelled)}."
