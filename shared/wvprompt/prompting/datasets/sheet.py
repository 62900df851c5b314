"""A CSV as a spreadsheet saves it: any delimiter, with titles, notes and empty rows."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from bs4 import UnicodeDammit

from wvprompt.errors import InvalidInputError, TooLargeError
from wvprompt.prompting.datasets.files import MAX_ENTRIES, File
from wvprompt.prompting.datasets.finder import Finder, has_extension

LABEL_HEADING = re.compile(r"\b(labels?|class(es|name|id)?|category|target)\b")
_SAMPLE_ROWS = 200
_MAX_COLUMNS = 100


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: list[str]

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Sheet:
    file: File
    # Lower-case words, or nothing for a sheet with no header.
    headings: list[str]
    rows: list[Row]
    name_column: int


def read_sheet(file: File, finder: Finder) -> Sheet | None:
    """The rows that name images, or None for a CSV about something else."""
    text = UnicodeDammit(file.read(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    # The right delimiter and column are those that name the most images.
    score, delimiter, column = max(
        (_score(sample, column, file, finder), delimiter, -column)
        for delimiter in ",;\t|"
        for sample in [list(islice(_rows(text, delimiter, file), _SAMPLE_ROWS))]
        for column in range(min(max((len(row.cells) for row in sample), default=1), _MAX_COLUMNS))
    )
    if not score:
        return None
    column = -column
    rows = list(_rows(text, delimiter, file))

    found = [index for index, row in enumerate(rows) if finder.find(row[column], file)]
    first, last = found[0], found[-1]
    above = [row for row in rows[:first] if len(row.cells) > 1 and not has_extension(row[column])]
    headed = [row for row in above if LABEL_HEADING.search(_words(" ".join(row.cells)))]
    header = (headed or above or [Row(0, [])])[-1]
    # Above and below the images stand titles, totals and notes, unless they name a file.
    listed = [
        row
        for index, row in enumerate(rows)
        if row.line > header.line
        and row.cells != header.cells
        and row[column]
        and (first <= index <= last or has_extension(row[column]))
    ]
    return Sheet(file, [_words(cell) for cell in header.cells], listed, column)


def _rows(text: str, delimiter: str, file: File) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for record in reader:
            if reader.line_num > 2 * MAX_ENTRIES:
                raise TooLargeError(f"{file.path!r} has more than {2 * MAX_ENTRIES:,} lines.")
            cells = [unicodedata.normalize("NFC", cell).strip() for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise InvalidInputError(f"{file.path!r}, line {reader.line_num}: {error}.") from error


def _score(rows: list[Row], column: int, file: File, finder: Finder) -> int:
    """A whole file name outweighs a bare one, which a column of row numbers can imitate."""
    cells = {row[column] for row in rows}
    return sum(1 + has_extension(cell) for cell in cells if finder.find(cell, file))


def _words(heading: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", heading).lower()))
