"""The rows of a table that name images, without its titles, notes and totals."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

from bs4 import UnicodeDammit

from wvprompt.errors import InvalidInputError
from wvprompt.prompting.datasets.dataset import AmbiguousDatasetError
from wvprompt.prompting.datasets.files import File
from wvprompt.prompting.datasets.finder import Finder, has_extension
from wvprompt.prompting.datasets.names import fold, words
from wvprompt.prompting.datasets.records import Row, csv_rows, json_rows, parquet_rows

LABEL_HEADING = re.compile(r"\b(labels?|class(es|name|id)?|category|target)\b")
# What pandas and R put above their row numbers.
INDEX_HEADING = re.compile(r"(unnamed|index level)?")
_SAMPLE_ROWS = 1000
_MAX_COLUMNS = 100


@dataclass(frozen=True)
class Sheet:
    """A table, reduced to its header and its rows about images."""

    file: File
    # It has no cells in a sheet with no header.
    header: Row
    rows: list[Row]
    # The images that each row may mean.
    found: list[list[File]]
    # The columns that name images. The first is used, and others repeat it or number the rows.
    file_columns: list[int]
    windows_1252: bool

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.rows]

    def error(self, line: int, message: str) -> InvalidInputError:
        return InvalidInputError(f"{self.file.path!r}, line {line}: {message}")


def heading(header: Row, column: int) -> str:
    return header[column] or str(column + 1)


def column_named(header: Row, name: str, width: int) -> int | None:
    """The column that has this heading, or this number from 1."""
    names = [*map(fold, header.cells), *map(str, range(1, width + 1))]
    columns = [*range(len(header.cells)), *range(width)]
    return columns[names.index(fold(name))] if fold(name) in names else None


def read_sheet(
    file: File, finder: Finder, file_column: str | None, keep: Callable[[str, bytes], None]
) -> Sheet | None:
    """Read a table, or None if it names no images. `keep` stores any images that it embeds."""

    def scores(rows: Sequence[Row]) -> list[tuple[int, int]]:
        """For each column, how many cells name an image: with its extension, and in all."""
        width = min(max((len(row.cells) for row in rows), default=1), _MAX_COLUMNS)
        cells = ({row[column] for row in rows} for column in range(width))
        names = ([cell for cell in column if finder.find(cell, file)] for column in cells)
        return [(sum(map(has_extension, found)), len(found)) for found in names] or [(0, 0)]

    header, encoding = None, None
    if file.name.lower().endswith(".parquet"):
        header, *rows = parquet_rows(file, keep)
    else:
        read = UnicodeDammit(file.read(), user_encodings=["utf-8", "windows-1252"])
        text, encoding = read.unicode_markup or "", read.original_encoding or ""
        if file.name.lower().endswith((".jsonl", ".manifest")):
            header, *rows = json_rows(text)
        else:
            samples = {d: list(islice(csv_rows(text, d), _SAMPLE_ROWS)) for d in ",;\t|"}
            rows = list(csv_rows(text, max(samples, key=lambda d: max(scores(samples[d])))))
            rows = _with_every_split(rows)
    score = scores(rows[:: len(rows) // _SAMPLE_ROWS + 1])
    with_extension, best = max(score)
    if not best:
        return None
    # Row numbers may name as many images as the real names do, so a near tie is a tie.
    tied = [
        c for c, (w, n) in enumerate(score) if 2 * n >= best and bool(w) == bool(with_extension)
    ]
    tied.sort(key=lambda column: score[column], reverse=True)
    if header is None:
        header, rows = _body(rows, tied[0], lambda cell: bool(finder.find(cell, file)))
    tied = [c for c in tied if with_extension or not LABEL_HEADING.search(words(header[c]))]
    if not (tied or file_column):
        return None
    named = [c for c in tied if not INDEX_HEADING.fullmatch(words(header[c]) or header[c])]
    columns = named or tied
    if file_column:
        if (chosen := column_named(header, file_column, len(score))) is None:
            return Sheet(file, header, [], [], [], False)
        columns = [chosen]
    elif columns == [0] and header.cells and not header[0] and not with_extension:
        # This column may be row numbers, and any unique column the real names of missing files.
        columns = [c for c in range(len(score)) if not c or len({r[c] for r in rows}) == len(rows)]
    found = {column: [finder.find(row[column], file) for row in rows] for column in columns}
    columns.sort(key=lambda column: -sum(len(files) == 1 for files in found[column]))
    for other in columns[1:]:
        for row, ours, theirs in zip(rows, found[columns[0]], found[other], strict=True):
            if ours and (theirs or other not in tied) and ours[0] not in theirs:
                raise AmbiguousDatasetError(
                    f"In {file.path!r}, several columns name images. Line {row.line} may mean:",
                    [("file_column", heading(header, c), [row[c]]) for c in columns],
                )
    legacy = encoding is not None and not encoding.startswith("utf")
    return Sheet(file, header, rows, found[columns[0]], columns + tied, legacy)


def _with_every_split(rows: list[Row]) -> list[Row]:
    """Give every Vertex AI row a split cell, since a row that omits it has its cells shifted."""
    if not any(row[1].startswith("gs://") and not row[0].startswith("gs://") for row in rows):
        return rows
    return [Row(r.line, ["", *r.cells]) if r[0].startswith("gs://") else r for r in rows]


def _body(rows: list[Row], column: int, exists: Callable[[str], bool]) -> tuple[Row, list[Row]]:
    """The header, and the rows from the first image to the last, missing images included."""
    ends = (range(len(rows)), reversed(range(len(rows))))
    first, last = (next(index for index in end if exists(rows[index][column])) for end in ends)
    bare = not has_extension(rows[first][column])
    labels = {(c, v) for row in rows[first : last + 1] for c, v in enumerate(row.cells) if v}

    def missing(row: Row) -> bool:
        if bare and re.search(r"\d", row[column]):
            return not labels.isdisjoint(enumerate(row.cells))
        return len(row.cells) > 1 and has_extension(row[column])

    while first and missing(rows[first - 1]):
        first -= 1
    while last + 1 < len(rows) and missing(rows[last + 1]):
        last += 1
    above = [row for row in rows[:first] if len(row.cells) > 1]
    headed = [row for row in above if LABEL_HEADING.search(words(" ".join(row.cells)))]
    # The header has the most distinct words, unlike units or dashes. The lowest wins a tie.
    header = max(
        reversed(headed or above or [Row(0, [])]),
        key=lambda row: len({cell for cell in row.cells if re.search(r"\w", cell)}),
    )
    return header, [row for row in rows[first : last + 1] if row.cells != header.cells]
