"""Reads expiry dates in the forms that spreadsheets write."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime

from wvprompt.errors import InvalidInputError

# These times mean a whole day: spreadsheets write its start, and databases often its end.
_WHOLE_DAY = re.compile(
    r"[ T](00?:00(:00(\.0+)?)?|12:00(:00)? ?AM|23:59(:59(\.\d+)?)?|11:59(:59)? ?PM)$", re.IGNORECASE
)
_UNAMBIGUOUS = ["%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%b %d %y"]
# The possible orders of day, month and year in a numeric date, with four- and two-digit years.
_ORDERS = [("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"), ("%y %m %d",)]

_Order = tuple[str, ...]


class Expiries:
    """Reads a column of dates, all in one order: a 31/12/2030 shows that 01/02/2031 is 1 Feb."""

    def __init__(self, column: Iterable[str]) -> None:
        fits = [{order for order in _ORDERS if _days(cell, order)} for cell in set(column)]
        self._orders = [order for order in _ORDERS if all(order in fit for fit in fits if fit)]

    def read(self, cell: str) -> date | str:
        """A day, "never", or a time with its zone. Anything else is refused, with the reason."""
        if cell.lower() == "never" or _has_zone(cell):
            return cell
        days = _days(cell, _UNAMBIGUOUS) or _in_any(cell, self._orders)
        if len(days) != 1:
            raise InvalidInputError(_cause(cell, days))
        day = days.pop()
        return "never" if day == date.max else day  # Business systems use it for "no end".


def _cause(cell: str, days: set[date]) -> str:
    if days:
        readings = " or ".join(f"{day.day} {day:%b %Y}" for day in sorted(days))
        return f"it may mean {readings}. Write it as 2030-12-31"
    if _in_any(cell, _ORDERS):
        return "the column has days and months in more than one order. Write them as 2030-12-31"
    if re.search(r"\d:\d\d", cell):
        return "a time needs a zone and this form: 2030-12-31T17:00Z. Or give the day alone"
    if re.fullmatch(r"\d{5}([.,]\d+)?", cell):
        return "this is a spreadsheet's number for a day. Format the column as dates"
    return 'it is not a day. Write one such as 2030-12-31, or "never"'


def _has_zone(cell: str) -> bool:
    with suppress(ValueError):
        return datetime.fromisoformat(cell).tzinfo is not None
    return False


def _in_any(cell: str, orders: Iterable[_Order]) -> set[date]:
    return _days(cell, (form for order in orders for form in order))


def _days(cell: str, forms: Iterable[str]) -> set[date]:
    plain, days = re.sub(r"[-/., ]+", " ", _WHOLE_DAY.sub("", cell)).strip(), set()
    for form in forms:
        with suppress(ValueError):
            days.add(datetime.strptime(plain, form).replace(tzinfo=UTC).date())
    return days
