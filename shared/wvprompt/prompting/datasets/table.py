"""Labels and splits from tables, checked against each other and against the folders."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from wvprompt.errors import InvalidInputError, TooLargeError
from wvprompt.formats.dataset_options import DatasetOptions
from wvprompt.prompting.datasets.columns import Column, label_columns, one_to_one, split_column
from wvprompt.prompting.datasets.dataset import AmbiguousDatasetError, Example, Labels, some
from wvprompt.prompting.datasets.files import Budget, File, tidy
from wvprompt.prompting.datasets.finder import Finder
from wvprompt.prompting.datasets.names import SplitName, means_unlabelled, split_finder, split_named
from wvprompt.prompting.datasets.scratch import Scratch
from wvprompt.prompting.datasets.sheet import Sheet, read_sheet

_NO_LABEL = re.compile(r"|nan|n/a|null|<na>|#(n/a|[a-z/0]+[!?])", re.IGNORECASE)
# What other alphabets turn into when they are read as Windows-1252.
_GARBLED = re.compile("[^\0-\x7fÀ-ÿŒœ\u2019\u2013°€]|[À-ÿ]{3}")


def label_by_table(
    tables: Sequence[File], images: Sequence[File], folders: Labels, options: DatasetOptions
) -> tuple[Labels, list[File]]:
    """Combine the tables' labels with the folders'. Also returns the tables and images read."""
    finder, in_folder = Finder(images), {each.file: each.label for each in folders.examples}
    in_folder = in_folder if len(set(in_folder.values())) > 1 else {}  # One folder is no label.
    read = list(_sheets(tables, finder, options.file_column))
    sheets = [sheet for sheet in read if sheet.rows]
    images = [*images, *(found[0] for sheet in sheets for found in sheet.found if found)]
    candidates = [label_columns(sheet, options.label_column) for sheet in sheets]
    if any(len(columns) == 1 and columns[0].plain for columns in candidates):
        # If one table plainly has labels, the others hold other facts, as Kaggle's `test.csv` does.
        candidates = [[column for column in columns if column.headed] for columns in candidates]
    split_of = split_finder([file.path for file in images], [table.name for table in tables])
    by_folder = {} if folders.doubt else {each.file: each.split for each in folders.examples}
    listed: dict[File, Example] = {}
    used: dict[File, Column] = {}
    for sheet, columns in zip(sheets, candidates, strict=True):
        if column := _choose(sheet, columns, in_folder, folders.layout):
            used[sheet.file] = column
            for line, example in _examples(sheet, column, finder, split_of, by_folder):
                first = listed.setdefault(example.file, example)
                if first.label.removesuffix(".0") != example.label.removesuffix(".0"):
                    both = f"both {first.label!r} (by {first.origin}) and {example.label!r}"
                    why = sheet.error(line, f"{first.file.path!r} is {both}. Remove one.")
                    named = {c.name: ("label_column", c.name, c.labels) for c in used.values()}
                    raise AmbiguousDatasetError(str(why), named.values()) if len(named) > 1 else why
                listed[example.file] = example if first.split == "train" else first
    if not listed and (not in_folder or options.label_column or options.file_column):
        headings = [cell for sheet in read for cell in sheet.header.cells]
        raise InvalidInputError(
            f"No row of {some(table.path for table in tables)} has both the name of an image that "
            "is in the dataset, and a label."
            + (f" The columns are {some(dict.fromkeys(headings), 20)}." if headings else "")
        )
    labels, examples = folders, _respell(list(listed.values()), set(in_folder.values()))
    if listed:
        plain = all(column.plain for column in used.values())
        labels = _join(examples, folders, in_folder, plain, bool(options.label_column))
    if unused := [sheet.file.path for sheet in sheets if sheet.file not in used]:
        labels.warnings.append(f"These tables give no labels, and are not used: {some(unused)}.")
    names = {example.label for example in examples}
    pieces = {name: set(re.split(r"[ |;,]+", name)) for name in sorted(names)}
    if joined := [name for name, each in pieces.items() if len(each) > 1 and each < names]:
        labels.warnings.append(f"These classes may each be several labels: {some(joined)}.")
    return labels, [*images, *(sheet.file for sheet in sheets)]


def _sheets(tables: Sequence[File], finder: Finder, file_column: str | None) -> Iterator[Sheet]:
    scratch, budget = Scratch(), Budget()

    def keep(table: File, cell: str, data: bytes) -> None:
        budget.spend(len(data))
        path = tidy(f"{table.folder}/{cell}")
        finder.by_path[path] = File(path, scratch.keep(data))

    for table in tables:
        try:
            sheet = read_sheet(table, finder, file_column, partial(keep, table))
        except AmbiguousDatasetError:
            raise
        except (InvalidInputError, TooLargeError) as error:
            raise type(error)(f"{table.path!r}: {error}") from error
        if sheet:
            yield sheet


def _choose(
    sheet: Sheet, columns: list[Column], in_folder: dict[File, str], layout: str
) -> Column | None:
    """Choose the sheet's column of labels. If folders give classes, there may be none."""
    folder_labels = [in_folder.get(found[0], "") if found else "" for found in sheet.found]
    readings = [("label_column", column.name, filter(None, column.labels)) for column in columns]
    if any(folder_labels):
        names = sheet.column(sheet.file_columns[0])
        repeating = [c for c in columns if 1 < len(set(c.labels)) <= len(names) / 2]
        if same := [column for column in columns if column.labels == folder_labels]:
            return same[0]
        # A list of the classes, or of epochs, has numbers that only happen to name images.
        if not repeating and all(map(str.isdigit, names)):
            return None
        if not any(column.headed for column in columns):
            agrees = any(one_to_one(zip(c.labels, folder_labels, strict=True)) for c in repeating)
            if agrees or not repeating or 2 * len(names) < len(in_folder):
                return None
            readings.sort(key=lambda reading: all(reading[1] != c.name for c in repeating))
            why = f"The labels may be the folders' names, or a column of {sheet.file.path!r}."
            raise AmbiguousDatasetError(why, [("layout", layout, in_folder.values()), *readings])
    if len(columns) > 1:
        why = f"Several columns of {sheet.file.path!r} may hold the labels."
        raise AmbiguousDatasetError(why, readings)
    return columns[0] if columns else None


def _examples(
    sheet: Sheet,
    column: Column,
    finder: Finder,
    split_of: Callable[..., SplitName | None],
    by_folder: dict[File, SplitName],
) -> Iterator[tuple[int, Example]]:
    table, split_at, origin = sheet.file, split_column(sheet), f"{sheet.file.path}: {column.name}"
    distinct = set(column.labels)
    empty = set(filter(_NO_LABEL.fullmatch, distinct))
    # `NA` and `None` mean no label, unless the others look alike: `EU` and `NA`, `Rust` and `None`.
    rest = distinct - empty - {"NA", "None"}
    empty |= set() if all(map(str.isupper, rest)) else {"NA"}
    empty |= set() if any(re.search(r"[^\W\d]", label) for label in rest) else {"None"}
    for row, label, found in zip(sheet.rows, column.labels, sheet.found, strict=True):
        name, cell = row[sheet.file_columns[0]], "" if split_at is None else row[split_at]
        if label in empty or not name:
            continue
        if re.match(r"""\{"choices"|\[.+,.+\]$""", label):
            several = f"it has several labels, {label[:80]}. Keep one, or name another column."
            raise sheet.error(row.line, several)
        if sheet.windows_1252 and _GARBLED.search(label):
            raise sheet.error(row.line, 'the text is not Unicode. Save it as "CSV UTF-8".')
        if cell and not (split_named(cell) or means_unlabelled(cell)):
            raise sheet.error(row.line, f"{cell!r} is not train, val or test. Rename it.")
        if len(found) > 1:
            found = finder.find(f"{label}/{name}", table) or found
        if 1 < len(found) <= 3:  # `1.png` in `test.csv` means `test/1.png`, not `train/1.png`.
            split = split_named(cell) or split_named(table.name)
            in_split = [file for file in found if split and split_of(file.folder, label) == split]
            found = in_split or found
        if len(found) > 1:
            paths = some(file.path for file in found)
            raise sheet.error(row.line, f"{name!r} may be any of {paths}. Give its folder too.")
        file = found[0] if found else File(name, partial(_missing, table, row.line))
        split = split_named(cell) or split_of(file.folder, label, table.name)
        yield row.line, Example(file, label, split or by_folder.get(file, "train"), origin)


def _missing(table: File, line: int) -> bytes:
    """Stands in for reading a listed image that is missing, so that it is reported as broken."""
    raise InvalidInputError(f"Line {line} of {table.path!r} lists it; it is missing.")


def _respell(examples: list[Example], folders: set[str]) -> list[Example]:
    """Turn labels such as 1.0 back into 1. pandas writes them so in a column with gaps."""
    labels = {example.label for example in examples}
    if not any(map(str.isdigit, labels | folders)):
        return examples
    whole = {label: label[:-2] for label in labels if re.fullmatch(r"-?\d+\.0", label)}
    return [replace(e, label=whole[e.label]) if e.label in whole else e for e in examples]


def _join(
    listed: list[Example], folders: Labels, in_folder: dict[File, str], plain: bool, chosen: bool
) -> Labels:
    """If tables and folders agree, the folders label the images that no table lists.

    If they disagree, the tables win only if the user has `chosen` a column, or if they plainly
    label most images with classes of their own.
    """
    both = [example for example in listed if example.file in in_folder]
    pairs = {(in_folder[example.file], example.label) for example in both}
    classes, labels = set(in_folder.values()), {example.label for example in listed}
    if not one_to_one(pairs) or any(a != b and b in classes for a, b in pairs):
        touched = {folder for folder, _ in pairs}
        most = 2 * len(both) > sum(label in touched for label in in_folder.values())
        # As many numbers as there are folders may be a model's guesses at those folders.
        guesses = len(labels) == len(classes) == len(touched) and all(map(str.isdigit, labels))
        if chosen or (plain and most and not guesses and classes.isdisjoint(labels)):
            warning = f"Tables give the labels, not the folders {some(sorted(classes))}."
            return Labels(listed, [warning])
        wrong = [example for example in both if in_folder[example.file] != example.label]
        raise AmbiguousDatasetError(
            f"The folders and {wrong[0].origin!r} conflict on {len(wrong):,} images: "
            f"{some(f'{each.file.path} is listed as {each.label}' for each in wrong)}.",
            [("layout", folders.layout, classes), ("layout", "table", labels)],
        )
    # If a table lists most of a split, the split's unlisted images were left out on purpose.
    renamed, files = dict(pairs), {example.file for example in listed}
    rest = [example for example in folders.examples if example.file not in files]
    spare = Counter(each.split for each in rest) - Counter(each.split for each in both)
    related = pairs or not classes.isdisjoint(labels) or all(e.split != "train" for e in listed)
    rest = [replace(e, label=renamed.get(e.label, e.label)) for e in rest if spare[e.split]]
    if not (in_folder and related and rest):
        return Labels(listed, folders.warnings)
    return replace(folders, examples=listed + rest)
