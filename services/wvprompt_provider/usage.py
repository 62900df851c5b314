"""Usage reports, limited to the rows that each caller may see."""

import csv
import io
from typing import Any

from sqlalchemy import ColumnElement, Select, and_, func, or_, select, true, tuple_
from sqlalchemy.orm import aliased

from wvprompt.errors import InvalidInputError
from wvprompt.files import as_cell
from wvprompt.schemas.common import Page, Role
from wvprompt.schemas.provider import Usage, UsageQuery
from wvprompt.server.store.database import Database
from wvprompt.server.store.keys import Caller
from wvprompt.server.store.paging import Paging
from wvprompt.server.store.tables import Account, ApiKey
from wvprompt_provider.meter import Meter
from wvprompt_provider.sharing import within_limit
from wvprompt_provider.tables import UsageRow

_SUMS = func.sum(UsageRow.requests).label("requests"), func.sum(UsageRow.images).label("images")


class UsageReports:
    """Reads usage from the database, after storing this process's latest counts there."""

    def __init__(self, db: Database, meter: Meter) -> None:
        self._db = db
        self._meter = meter

    def page(self, caller: Caller, query: UsageQuery, paging: Paging) -> Page[Usage]:
        order = _order(query)
        rows = _rows(caller, query, order)
        if paging.after is not None:
            # The cursor joins the sort keys with slashes, which no day, name or id can hold.
            if len(place := paging.after.split("/")) != len(order):
                raise InvalidInputError("`after` must be the `next` of the page before.")
            rows = rows.where(tuple_(*order) > tuple(place))
        found = self._read(rows.limit(paging.limit + 1))
        items = found[: paging.limit]
        last = items[-1] if len(found) > len(items) else None
        return Page(
            items=[_view(caller, row) for row in items],
            next=last and "/".join(last[column.key] for column in order),
        )

    def as_csv(self, caller: Caller, query: UsageQuery) -> bytes:
        columns = [name for name in Usage.model_fields if query.daily or name != "day"]
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(columns)
        for row in self._read(_rows(caller, query, _order(query))):
            usage = _view(caller, row)
            writer.writerow(as_cell(getattr(usage, name)) for name in columns)
        # Without a byte-order mark, Excel reads a name in the machine's own code page.
        return text.getvalue().encode("utf-8-sig")

    def by_key(self, caller: Caller, query: UsageQuery) -> list[Usage]:
        """Each key's total, over all the chosen days and tasks. Its `task` is empty."""
        return [_view(caller, row) for row in self._read(_rows(caller, query, [UsageRow.key_id]))]

    def _read(self, rows: Select[*tuple[Any, ...]]) -> list[Any]:
        self._meter.flush()
        with self._db.read() as session:
            return list(session.execute(rows).mappings())


def _order(query: UsageQuery) -> list[Any]:
    return [*([UsageRow.day] if query.daily else []), UsageRow.task, UsageRow.key_id]


def _rows(caller: Caller, query: UsageQuery, order: list[Any]) -> Select[*tuple[Any, ...]]:
    key = aliased(ApiKey)
    about = Account.name, UsageRow.account_id, key.note
    return (
        select(*order, *about, *_SUMS)
        .join(Account, Account.id == UsageRow.account_id)
        .outerjoin(key, key.id == UsageRow.key_id)
        .where(_filter(caller, query))
        .group_by(*order, *about)
        .order_by(*order)
    )


def _filter(caller: Caller, query: UsageQuery) -> ColumnElement[bool]:
    return and_(
        _visible_to(caller),
        within_limit(caller, UsageRow.task.expression),
        true() if query.task is None else UsageRow.task == query.task,
        true() if query.since is None else UsageRow.day >= query.since.isoformat(),
        true() if query.until is None else UsageRow.day <= query.until.isoformat(),
    )


def _visible_to(caller: Caller) -> ColumnElement[bool]:
    if Role.OPERATOR in caller.roles:
        return true()
    if Role.DEVELOPER in caller.roles:
        return or_(UsageRow.account_id == caller.account_id, UsageRow.owner_id == caller.account_id)
    # A client does not see its account's other keys, because other people may hold them.
    lent = select(ApiKey.id).filter_by(lender_id=caller.key_id)
    return or_(UsageRow.key_id == caller.key_id, UsageRow.key_id.in_(lent))


def _view(caller: Caller, row: Any) -> Usage:
    knows_key = row["account_id"] == caller.account_id or Role.OPERATOR in caller.roles
    return Usage(
        day=row.get("day"),
        task=row.get("task", ""),
        account=row["name"],
        key_id=row["key_id"],
        key_note=row["note"] if knows_key else None,
        requests=row["requests"],
        images=row["images"],
    )
