"""From a dataset's files to its labels, with a word on all that is left out."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

from wvprompt.errors import InvalidInputError, TooLargeError
from wvprompt.formats.dataset_options import DatasetOptions
from wvprompt.prompting.datasets.dataset import Example, Labels, some
from wvprompt.prompting.datasets.files import File
from wvprompt.prompting.datasets.layout import label_by_folder
from wvprompt.prompting.datasets.names import fold
from wvprompt.prompting.datasets.sources import is_hidden, is_table, may_be_image
from wvprompt.prompting.datasets.table import label_by_table

MAX_CLASSES = 1000
MAX_CLASS_NAME_LENGTH = 200

_MAY_HOLD_LABELS = re.compile(r"(?!readme|licen[cs]e).*\.(txt|json|xml|xlsx?)", re.IGNORECASE)


def label(files: Sequence[File], options: DatasetOptions) -> Labels:
    shown = [file for file in files if not is_hidden(file)]
    images = [file for file in shown if may_be_image(file)]
    # A competition's sample submission lists the test images, with made-up labels.
    tables = [file for file in shown if is_table(file) and "submission" not in file.name.lower()]
    if not (options.layout in (None, "table") or options.label_column or options.file_column):
        tables = []
    labels = label_by_folder(images, options.layout)
    if tables:
        labels = label_by_table(tables, images, labels, options)
    elif options.label_column or options.file_column:
        raise InvalidInputError("A column was named, but the dataset has no table.")
    _check_classes(labels.examples)
    if labels.doubt:
        raise labels.doubt
    labels.warnings += _left_out(files, list(dict.fromkeys(images)), tables, labels.examples)
    if not labels.examples:
        cause = (
            "The dataset has no labelled images. Put each class's images in a folder named for "
            "it, add a CSV of file names and labels, or choose a layout."
        )
        raise InvalidInputError(" ".join([cause, *labels.warnings]))
    return labels


def _left_out(
    files: Sequence[File], images: list[File], tables: list[File], examples: list[Example]
) -> Iterator[str]:
    labelled, read = {example.file for example in examples}, {*images, *tables}
    hidden = [file.path for file in files if is_hidden(file) and may_be_image(file)]
    others = [file for file in files if file not in read and not is_hidden(file)]
    unread = [f.path for f in others if is_table(f) or _MAY_HOLD_LABELS.fullmatch(f.name)]
    full = {f"{f[:end]}/" for f in {x.folder for x in read} for end in _ends(f)}
    empty = sorted({f"{file.folder}/" for file in others if file.folder} - full)
    unlabelled = [file for file in images if file not in labelled]
    # A folder stands for its images, if none of them has a label.
    whole = Counter(file.folder for file in unlabelled if file.folder)
    taught = {file.folder for file in labelled}
    names = [
        f"{f.folder}/" if whole[f.folder] > 1 and f.folder not in taught else f.path
        for f in unlabelled
    ]
    for text, paths in (
        ("Hidden files are left out", hidden),
        ("These files are not read, so any labels in them are not used", unread),
        ("These folders hold no image", empty),
        (f"Files with no label are left out ({len(unlabelled):,})", list(dict.fromkeys(names))),
    ):
        if paths:
            yield f"{text}: {some(paths, 10)}."


def _ends(folder: str) -> list[int]:
    return [slash.start() for slash in re.finditer("/|$", folder)]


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
