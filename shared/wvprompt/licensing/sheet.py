"""Reads a table of licensees, as a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from bs4 import UnicodeDammit
from pydantic import ValidationError

from wvprompt.errors import InvalidInputError, TooLargeError
from wvprompt.licensing.batch import Table
from wvprompt.licensing.days import Expiries
from wvprompt.schemas.verifier import LicenceRequest

MAX_BYTES = 2**20
_HEADER_WITHIN = 30  # Rows.
_HEADINGS = {
    "licensee": r"licen[sc]ee( name)?",
    "urls": r"urls?( ?\d+)?",
    "reference": r"(customer )?ref(erence)?",
    "expires_at": r"expir(es( at| on)?|y( date)?|ation( date)?)",
    "distinct": r"distinct",
}
_NOT_A_NAME = re.compile(
    r"(grand |sub ?)?totals?:?|sum:?|n/?a|null|none|nan|#.*|\W+", re.IGNORECASE
)
_EMPTY = re.compile(r"(null|none|[-\u2013\u2014])?", re.IGNORECASE)
# These may mean "none" or "unknown", so as an expiry they are refused, and not read as "never".
_NOT_AVAILABLE = re.compile(r"n/?a|nan", re.IGNORECASE)
# Such as #N/A, #REF! and #DIV/0!, in any language, or the #### of a narrow column.
_FORMULA_ERROR = re.compile(r"#\D\S*[!?]|#N/?[A-Z]|#+|Err:\d+")

_Row = tuple[int, list[str]]  # A row's line number, and its cells.


def read_licensees(data: bytes, ignore: Collection[str] = ()) -> list[LicenceRequest]:
    """Parse a CSV into one request per licensee, whose URLs may span rows. Errors name their lines.

    The columns are `licensee` and, if wanted, `urls`, `reference`, `expires` and `distinct`.
    Any other that holds a value is refused, unless `ignore` has its heading.
    """
    table = read_table(data, ignore)
    table.require_valid()
    return table.requests


def read_table(data: bytes, ignore: Collection[str] = ()) -> Table:
    """Parse a CSV like `read_licensees`, but collect the rows' faults instead of raising them."""
    if len(data) > MAX_BYTES:
        raise TooLargeError(f"A table of licensees is at most {MAX_BYTES // 2**20} MiB.")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InvalidInputError("This is a workbook. Save its sheet as CSV.")
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    header, rows = _table(text)
    rows = [(line, cells) for line, cells in rows if cells != header]
    columns = _Columns(header, rows, ignore)
    found, faults, has_gap = dict[str, LicenceRequest](), columns.repeated(), False
    for line, cells in rows:
        if not any(cells):
            has_gap = has_gap or bool(found)
            continue
        request, wrong = columns.read(cells, has_gap)
        if request:
            try:
                found[request.licensee] = _merged(found.get(request.licensee), request)
            except InvalidInputError as error:
                wrong.append(str(error))
        faults += [f"Line {line}: {fault}" for fault in wrong]
    if not (found or faults):
        faults.append("The table has no row below its headings.")
    return Table(list(found.values()), faults, columns.unread, ignore)


class _Columns:
    """Which field each column fills, and how a row's cells become a request."""

    def __init__(self, header: list[str], rows: list[_Row], ignore: Collection[str]) -> None:
        width = max(place for place, heading in enumerate(header) if heading) + 1
        self._headings = [
            " ".join(heading.split()) or f"column {number}"
            for number, heading in enumerate(header[:width], 1)
        ]
        ignored = {" ".join(heading.split()).casefold() for heading in ignore}
        self._fields = [
            None if heading.casefold() in ignored else _field(heading) for heading in self._headings
        ]
        filled = {place for _, cells in rows for place, cell in enumerate(cells) if cell}
        self.unread = [
            heading
            for place, heading in enumerate(self._headings)
            if place in filled and not self._fields[place] and heading.casefold() not in ignored
        ]
        by_field = (dict(zip(self._fields, cells, strict=False)) for _, cells in rows)
        self._expiries = Expiries(row.get("expires_at", "") for row in by_field)

    def repeated(self) -> list[str]:
        return [
            f'The table has more than one column like "{heading}".'
            for field, heading in dict(zip(self._fields, self._headings, strict=True)).items()
            if field not in (None, "urls") and self._fields.count(field) > 1
        ]

    def read(self, cells: list[str], below_a_gap: bool) -> tuple[LicenceRequest | None, list[str]]:
        """The row's request, or else all its faults."""
        if any(cells[len(self._fields) :]):
            return None, ["it has more cells than headings. Quote a name that has a comma."]
        is_alone = sum(map(bool, cells)) == 1 and (below_a_gap or len(cells) < len(self._fields))
        if not dict(zip(self._fields, cells, strict=False)).get("licensee"):
            return None, ["it names no licensee."]
        values: dict[str, Any] = {"urls": []}
        faults = []
        for heading, field, cell in zip(self._headings, self._fields, cells, strict=False):
            try:
                if field == "licensee":
                    values[field] = _name(cell, is_alone)
                elif field and (value := self._value(field, cell)):
                    values[field] = [*values[field], value] if field == "urls" else value
            except InvalidInputError as error:
                # A URL may be secret, so its cell is not repeated.
                shown = "" if field == "urls" and "//" in cell else f' "{cell[:60]}"'
                faults.append(f"{heading}{shown}: {error}.")
        try:
            request = LicenceRequest(**values)
        except ValidationError as error:
            faults += self._in_words(error)
        return (None, faults) if faults else (request, [])

    def _value(self, field: str, cell: str) -> object:
        _require_legible(cell)
        if _FORMULA_ERROR.fullmatch(cell):
            raise InvalidInputError("this is a spreadsheet's error. Put the value in its place")
        if _EMPTY.fullmatch(cell):
            return None
        if field == "expires_at":
            return self._expiries.read(cell)
        return None if _NOT_AVAILABLE.fullmatch(cell) else cell

    def _in_words(self, error: ValidationError) -> list[str]:
        faults = dict[str, str]()
        for fault in error.errors():
            field, reason = str(fault["loc"][0]), fault["msg"].removeprefix("Value error, ")
            if fault["type"] == "string_pattern_mismatch":
                reason = "must hold no line break, tab or other control character"
            if fault["type"] != "missing":  # A refused name has been reported already.
                faults.setdefault(field, f"{self._headings[self._fields.index(field)]}: {reason}.")
        return list(faults.values())


def _name(cell: str, is_alone: bool) -> str:
    _require_legible(cell)
    if is_alone or _NOT_A_NAME.fullmatch(cell):
        raise InvalidInputError(
            "this looks like a note or a total. Remove the line or, if it is a licensee, give it "
            "all its cells and no empty row above it"
        )
    return re.sub("[\xa0\u202f]", " ", cell)


def _require_legible(cell: str) -> None:
    if "\ufffd" in cell:
        raise InvalidInputError("a letter could not be read. Save the table as CSV UTF-8")


def _table(text: str) -> tuple[list[str], list[_Row]]:
    """Find the header, which may be below a title, and return it with the rows under it."""

    def headings(delimiter: str) -> tuple[int, int, int]:
        """Score a delimiter by the header that it gives: known headings, all headings, and row."""
        for place, (_, cells) in enumerate(islice(_rows(text, delimiter, False), _HEADER_WITHIN)):
            if "licensee" in (fields := list(map(_field, cells))):
                return sum(map(bool, fields)), len(cells), place
        return 0, 0, 0

    delimiter = max(",;\t|", key=headings)
    known, _, place = headings(delimiter)
    if not known:
        raise InvalidInputError(
            'No column is headed "licensee". The others may be "urls", "reference" and "expires".'
        )
    (_, header), *rows = islice(_rows(text, delimiter, True), place, None)
    return header, rows


def _rows(text: str, delimiter: str, strict: bool) -> Iterator[_Row]:
    """Yield the CSV's rows. Unless `strict`, an unclosed quote swallows every row below it."""
    lines = io.StringIO(re.sub(r'" +(?=[,;\t|\r\n]|$)', '"', text), newline=None)
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict), 1
    try:
        for cells in reader:
            yield line, [cell.strip().strip("\u200b\ufeff\x1a") for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise InvalidInputError(f"Check the quotation marks of line {line}: {error}.") from None


def _words(heading: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"\(.*\)", "", heading).lower()))


def _field(heading: str) -> str | None:
    return next(
        (name for name, form in _HEADINGS.items() if re.fullmatch(form, _words(heading))), None
    )


def _merged(first: LicenceRequest | None, again: LicenceRequest) -> LicenceRequest:
    if first is None:
        return again
    terms = first.model_dump(exclude_defaults=True, exclude={"urls"})
    for name, value in again.model_dump(exclude_defaults=True, exclude={"urls"}).items():
        if terms.setdefault(name, value) != value:
            what = "reference" if name == "reference" else "expiry"
            raise InvalidInputError(f'an earlier line gives "{again.licensee}" another {what}.')
    urls = list(dict.fromkeys([*first.urls, *again.urls]))
    return first.model_copy(update={**terms, "urls": urls})
