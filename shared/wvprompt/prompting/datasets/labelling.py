"""From a dataset's files to its labels, with a warning for all that is left out."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from wvprompt.errors import InvalidInputError, TooLargeError
from wvprompt.formats.dataset_options import DatasetOptions
from wvprompt.prompting.datasets.dataset import AmbiguousDatasetError, Example, Labels, some
from wvprompt.prompting.datasets.files import File
from wvprompt.prompting.datasets.layout import label_by_folder
from wvprompt.prompting.datasets.names import fold, means_unlabelled
from wvprompt.prompting.datasets.sources import is_hidden, is_table, may_be_image, may_hold_labels
from wvprompt.prompting.datasets.table import label_by_table

MAX_CLASSES = 1000
MAX_CLASS_NAME_LENGTH = 200

_LISTS_SEARCHED = 20
_IMAGE_NAME = re.compile(rb"\.(jpe?g|png|webp|gif|bmp|tiff?|avif|hei[cf])\b", re.IGNORECASE)


def label(files: Sequence[File], options: DatasetOptions, classes: Collection[str] = ()) -> Labels:
    """Label the images. A name such as `no_label` means unlabelled, unless it is in `classes`."""

    def unlabelled(name: str) -> bool:
        return means_unlabelled(name) and name not in classes

    shown = [file for file in files if not is_hidden(file)]
    images = [file for file in shown if may_be_image(file)]
    # A competition's sample submission lists the test images, with made-up labels.
    tables = [file for file in shown if is_table(file) and "submission" not in file.name.lower()]
    if not (options.layout in (None, "table") or options.label_column or options.file_column):
        tables = []
    placed = [file for file in images if not any(map(unlabelled, file.folder.split("/")))]
    labels, read = label_by_folder(placed, options.layout), images
    # If only one class is left, `no_label` is a class too, as for bottles with and without labels.
    if len(placed) < len(images) and not (labels.doubt or _several(labels.examples)):
        labels = label_by_folder(images, options.layout)
    if tables:
        labels, read = label_by_table(tables, images, labels, options)
    elif options.label_column or options.file_column:
        raise InvalidInputError("A column was named, but the dataset has no table.")
    if _several(named := [each for each in labels.examples if not unlabelled(each.label)]):
        labels.examples = named
    elif odd := sorted(filter(unlabelled, {each.label for each in labels.examples})):
        labels.warnings.append(f"{some(odd)} is taken for a class, as there is only one other.")
    _check_classes(labels.examples)
    if labels.doubt:
        raise labels.doubt
    known = dict.fromkeys(read)
    unread = [file for file in shown if may_hold_labels(file) and file not in known]
    if not options.layout and {example.origin for example in labels.examples} == {"folders"}:
        _check_unread([file for file in unread if "submission" not in file.name.lower()], labels)
    labels.warnings += _left_out(files, list(known), unread, labels.examples)
    if not labels.examples:
        cause = (
            "The dataset has no labelled images. Put each class's images in a folder named for "
            "it, add a CSV of file names and labels, or choose a layout."
        )
        raise InvalidInputError(" ".join([cause, *labels.warnings]))
    return labels


def _several(examples: list[Example]) -> bool:
    return len({example.label for example in examples}) > 1


def _check_unread(unread: list[File], labels: Labels) -> None:
    """Refuse to use the folders if an unread file lists the images, and names no folder."""
    classes = {example.label for example in labels.examples}
    for file in unread[:_LISTS_SEARCHED]:
        text = b""
        with suppress(InvalidInputError, TooLargeError):
            text = file.read().replace(b"\0", b"")
        listed = sum(1 for _ in _IMAGE_NAME.finditer(text))
        # A lone folder, such as `images`, is in every path of the list, and is no label.
        agrees = len(classes) > 1 and any(name.encode() in text for name in classes)
        if 2 * listed > len(labels.examples) and not agrees:
            raise AmbiguousDatasetError(
                f"{file.path!r} seems to label the images, but is no table that names them. Save "
                'their names and labels as "CSV UTF-8", or use the folders.',
                [("layout", labels.layout, classes)],
            )


def _left_out(
    files: Sequence[File], read: list[File], unread: list[File], examples: list[Example]
) -> Iterator[str]:
    labelled = {example.file for example in examples}
    hidden = [file.path for file in files if is_hidden(file) and may_be_image(file)]
    full = {str(up) for path in {f.folder for f in read} for up in PurePosixPath(path, "_").parents}
    empty = {file.folder for file in files if file.folder and not is_hidden(file)} - full
    unlabelled = [file for file in read if file not in labelled and not is_table(file)]
    # Name the folder in place of its images, if none of them has a label.
    counts = Counter(file.folder for file in unlabelled if file.folder)
    whole = {folder for folder in counts if counts[folder] > 1} - {f.folder for f in labelled}
    names = {f"{file.folder}/" if file.folder in whole else file.path for file in unlabelled}
    for text, paths in (
        ("Hidden files are left out", hidden),
        ("These files are not read, so any labels in them are not used", [f.path for f in unread]),
        ("These folders hold no image", [f"{folder}/" for folder in empty]),
        (f"Files with no label are left out ({len(unlabelled):,})", list(names)),
    ):
        if paths:
            yield f"{text}: {some(sorted(paths), 10)}."


def _check_classes(examples: Sequence[Example]) -> None:
    names = sorted({example.label for example in examples})
    if len(names) > MAX_CLASSES:
        raise TooLargeError(f"The dataset has {len(names):,} classes, over {MAX_CLASSES:,}.")
    garbled = {e.label for e in examples if e.file.garbled and e.label in e.file.path}
    spellings: dict[str, str] = {}
    for name in names:
        if "\ufffd" in name or (name in garbled and not name.isascii()):
            raise InvalidInputError(
                f"The class name {name[:50]!r} is not in a known encoding. Save names as UTF-8: "
                "unpack a zip where it was made, and give the folder, or run `7z a -mcu=on`."
            )
        if len(name) > MAX_CLASS_NAME_LENGTH or {"Cc", "Cs"} & set(map(unicodedata.category, name)):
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
