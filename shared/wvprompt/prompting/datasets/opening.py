"""From a source to a checked, split dataset."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from wvprompt import images
from wvprompt.errors import InvalidInputError, TooLargeError, explain
from wvprompt.formats.dataset_options import DatasetOptions, Layout
from wvprompt.progress import Progress, Update, silent
from wvprompt.prompting.datasets.dataset import Dataset, Example, Labels, Skipped, Split, some
from wvprompt.prompting.datasets.labelling import label
from wvprompt.prompting.datasets.lookalikes import thumbnail, without_lookalikes
from wvprompt.prompting.datasets.named import named_files
from wvprompt.prompting.datasets.pixels import PixelCache
from wvprompt.prompting.datasets.sources import NAMED_SETS, is_text_table, read_path
from wvprompt.prompting.datasets.splitting import split_rows

# An audit sends 100 triggered samples, and recognises each class by 8 clean images.
ENOUGH_IMAGES = 100
ENOUGH_PER_CLASS = 12
# A large JPEG is checked at reduced size, which is far quicker and still tells images apart.
_COMPARED_SIDE = 32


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
    # The file's hash orders the dataset. The pixels' hash finds a duplicate in any format.
    digest: bytes
    pixel_digest: bytes
    thumbnail: bytes
    size: tuple[int, int]


def open_dataset(
    source: str | Path,
    *,
    layout: Layout | None = None,
    label_column: str | None = None,
    file_column: str | None = None,
    skip_broken: bool = False,
    progress: Progress = silent,
) -> Dataset:
    """Open a folder, a zip, a tar, a table beside its images, or one of `NAMED_SETS`.

    Where the labels can be read in two ways, `AmbiguousDatasetError` names the option for each.
    Every image is decoded, so that none can fail later, in the middle of training.
    """
    layout = layout or ("table" if is_text_table(source) else None)
    try:
        options = DatasetOptions(layout=layout, label_column=label_column, file_column=file_column)
    except ValidationError as error:
        raise InvalidInputError(explain(error)) from None
    # A bare name always means the named set. A folder of that name is `./digits`.
    named = source in NAMED_SETS
    name, files = (str(source), named_files(str(source))) if named else read_path(source)
    dataset = assemble(name, label(files, options), skip_broken, progress, settled=named)
    return replace(dataset, options=options)


def assemble(
    name: str, labels: Labels, skip_broken: bool, progress: Progress, *, settled: bool
) -> Dataset:
    """Check and split labelled images. Labels that are `settled` are used even if they conflict."""
    checked, broken = _check_images(labels.examples, progress)
    if not settled:
        conflicts = _conflicts(checked)
        checked = [item for item in checked if item.example not in conflicts]
        broken += conflicts.values()
    if broken and not skip_broken:
        raise BrokenImagesError(broken)
    if not checked:
        raise InvalidInputError(f"No image can be used. {broken[0].path!r}: {broken[0].reason}")
    checked.sort(key=lambda item: (item.digest, item.example.label))
    examples = [item.example for item in checked]
    classes = sorted({example.label for example in examples})
    position = {label: index for index, label in enumerate(classes)}
    numbers = np.array([position[example.label] for example in examples], dtype=np.int64)
    (width, height), *other_sizes = {item.size for item in checked}
    own_side = width if width == height and not other_sizes else None
    cache = PixelCache([example.file for example in examples], own_side)
    hashes = np.frombuffer(b"".join(item.digest[:8] for item in checked), "<i8")
    everything = Split(classes, numbers, hashes, np.arange(len(numbers)), cache)
    splits = [example.split for example in examples]
    rows = split_rows(numbers, splits, [item.pixel_digest for item in checked])
    if not settled:
        rows = without_lookalikes(rows, numbers, [item.thumbnail for item in checked])
    train, val, test = (everything.take(rows[split]) for split in ("train", "val", "test"))
    untrained = [label for label, count in zip(classes, train.counts(), strict=True) if not count]
    if untrained and "train" in splits and not settled:
        raise InvalidInputError(
            f"These classes have no training image that is not also held out: {some(untrained)}."
        )
    used = everything.take(np.concatenate(list(rows.values())))
    lost = sorted({example.label for example in labels.examples}.difference(classes))
    warnings = [*_warnings(used, len(everything) - len(used), lost), *labels.warnings]
    origins = dict(sorted(Counter(example.origin for example in examples).items()))
    return Dataset(
        name, classes, train, val, test, everything, "test" in splits, broken, warnings, origins
    )


def _check_images(
    examples: Sequence[Example], progress: Progress
) -> tuple[list[_Checked], list[Skipped]]:
    checked, broken = [], []
    for done, example in enumerate(examples, 1):
        try:
            data = example.file.read()
            image = images.decode(data, side=_COMPARED_SIDE)
            size = images.stored_size(data)
        except (InvalidInputError, TooLargeError) as error:
            broken.append(Skipped(example.file.path, str(error)))
        else:
            contents = data, str(image.size).encode() + image.tobytes()
            digest, pixel_digest = (hashlib.sha256(each).digest() for each in contents)
            checked.append(_Checked(example, digest, pixel_digest, thumbnail(image), size))
        if done % 50 == 0 or done == len(examples):
            progress(Update("checking images", done, len(examples)))
    return checked, broken


def _conflicts(checked: Sequence[_Checked]) -> dict[Example, Skipped]:
    """Every copy of an image that has more than one label."""
    copies: dict[bytes, dict[str, str]] = {}
    for item in checked:
        paths = copies.setdefault(item.pixel_digest, {})
        paths.setdefault(item.example.label, item.example.file.path)
    conflicts = {}
    for item in (item for item in checked if len(copies[item.pixel_digest]) > 1):
        ours = item.example.label
        theirs, path = next(copy for copy in copies[item.pixel_digest].items() if copy[0] != ours)
        reason = f"Its labels conflict: it is {ours!r}, and the identical {path!r} is {theirs!r}."
        conflicts[item.example] = Skipped(item.example.file.path, reason)
    return conflicts


def _warnings(used: Split, repeats: int, lost: list[str]) -> Iterator[str]:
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
        yield f"Copies of other images are left out of training and validation: {repeats:,}."
    if lost:
        yield f"These classes are left out, as none of their images can be used: {some(lost)}."
