"""Which of a sheet's columns holds the labels, and which the splits."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from wvprompt.prompting.datasets.names import means_unlabelled, only_a_split, split_named, words
from wvprompt.prompting.datasets.sheet import (
    INDEX_HEADING,
    LABEL_HEADING,
    Sheet,
    column_named,
    heading,
)

_PLAIN_HEADING = re.compile(rf"{LABEL_HEADING.pattern}( name| id)?")
_SPLIT_HEADING = re.compile(r"(data ?)?(split|set|subset|partition)|ml use")
# Label Studio exports these beside the image and its answer.
_BOOKKEEPING = {"annotation id", "annotator", "created at", "updated at", "lead time", "id"}
_MOST_SPLIT_NAMES = 50  # A column with more values than this is not looked at further.
_FLAG = re.compile(r"|[01](\.0*)?(e\+0+)?|true|false", re.IGNORECASE)


@dataclass(frozen=True)
class Column:
    name: str
    labels: list[str]
    headed: bool = True  # Its heading has a word such as `label`.
    plain: bool = True  # Its heading is only such a word, unlike `predicted_label`.


def one_to_one(pairs: Iterable[tuple[str, str]]) -> bool:
    """Whether two labellings group the images in the same way."""
    pairs = {(a, b) for a, b in pairs if a and b}
    return len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})


def split_column(sheet: Sheet) -> int | None:
    """The column with a heading such as `split`, or else one that holds only splits' names."""
    columns = range(max(len(sheet.header.cells), *(len(row.cells) for row in sheet.rows[:100])))

    def holds_splits(column: int) -> bool:
        values = Counter(filter(None, sheet.column(column)))
        if len(values) > _MOST_SPLIT_NAMES:
            return False
        splits = {split_named(each) for each in values if only_a_split(each)}
        odd = sum(
            n for each, n in values.items() if not (only_a_split(each) or means_unlabelled(each))
        )
        # Vertex AI's first column is the split, even if it has only one value, or a few typos.
        if column == 0 and len(columns) > 2 and not sheet.header.cells:
            return 10 * odd < values.total()
        return len(splits) > 1 and not odd

    headed = (c for c in columns if _SPLIT_HEADING.fullmatch(words(sheet.header[c])))
    held = (c for c in columns if c not in sheet.file_columns and holds_splits(c))
    return next(chain(headed, held), None)


def label_columns(sheet: Sheet, chosen: str | None) -> list[Column]:
    """Every column that may hold the labels, or the one that the user has `chosen`."""
    header, width = sheet.header, max(len(row.cells) for row in sheet.rows)
    if chosen and (index := column_named(header, chosen, width)) is not None:
        return [Column(heading(header, index), sheet.column(index))]
    titles = [words(header[column]) or header[column] for column in range(width)]
    is_label_studio = _BOOKKEEPING.issubset(titles)
    ignored = {*sheet.file_columns, split_column(sheet)}
    ignored |= {c for c, title in enumerate(titles) if is_label_studio and title in _BOOKKEEPING}
    ignored |= {0} if header.cells and INDEX_HEADING.fullmatch(titles[0]) else set()
    cells = {c: values for c in range(width) if c not in ignored and any(values := sheet.column(c))}
    flags = [c for c in cells if header[c] and all(map(_FLAG.fullmatch, set(cells[c])))]
    one_hot = _one_hot(sheet, flags) if len(flags) > 1 else []
    if chosen or (one_hot and len(flags) == len(cells)):
        return [column for column in one_hot if chosen in (None, column.name)]
    if len(header.cells) - 1 in cells:
        long = (row.line for row in sheet.rows if len(row.cells) > len(header.cells))
        if line := next(long, None):
            raise sheet.error(line, "it has more cells than the header. Put labels in quotes.")
    # Among one-hot columns, a heading such as `first-class` is the name of a class.
    plain = [
        c for c in cells if _PLAIN_HEADING.fullmatch(titles[c]) and not (one_hot and c in flags)
    ]
    loose = [
        c for c in cells if LABEL_HEADING.search(titles[c]) and (c not in flags or not flags[1:])
    ]
    if headed := sorted({*plain, *loose}):
        first = next((column for column in headed if titles[column] == "label"), headed[0])
        alike = [c for c in headed if one_to_one(zip(cells[first], cells[c], strict=True))]
        if alike == headed or titles[first] == "label":
            # Of a class's number and its name, take the name.
            name = min(alike, key=lambda column: cells[column][0].removesuffix(".0").isdigit())
            return [Column(header[name], cells[name], plain=not set(plain).isdisjoint(alike))]
        return [Column(header[c], cells[c], plain=False) for c in headed]
    sure = len(cells) == 1 and (is_label_studio or not header.cells)
    return one_hot + [Column(heading(header, c), cells[c], sure, sure) for c in cells]


def _one_hot(sheet: Sheet, flags: list[int]) -> list[Column]:
    """Merge one-hot columns, as Roboflow exports, into one column of labels, if they are so."""
    ones = [
        [sheet.header[c] for c in flags if row[c].startswith(("1", "t", "T"))] for row in sheet.rows
    ]
    single = sum(len(names) == 1 for names in ones)
    # Columns such as `label` and `blurry` are also 0 or 1, but have no single 1 in each row.
    headed = any(_PLAIN_HEADING.fullmatch(words(sheet.header[column])) for column in flags)
    if single < len(ones) if headed else 3 * single < 2 * len(ones):
        return []
    labels = [str(names) if names[1:] else "".join(names) for names in ones]
    return [Column("one-hot", ["" if label == "Unlabeled" else label for label in labels])]
