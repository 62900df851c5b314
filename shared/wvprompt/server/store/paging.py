"""Cursor pagination, so that no row is skipped or repeated while rows are being added."""

from collections.abc import Callable
from typing import Annotated, TypeVar

from fastapi import Depends, Query
from pydantic import BaseModel
from sqlalchemy import Select
from sqlalchemy.orm import InstrumentedAttribute, Session

from wvprompt.schemas.common import Page

Row = TypeVar("Row")
Item = TypeVar("Item")


class Paging(BaseModel):
    limit: int = 100
    after: str | None = None


async def _paging(
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    after: Annotated[str | None, Query(description="`next` of the page before.")] = None,
) -> Paging:
    return Paging(limit=limit, after=after)


PagingQuery = Annotated[Paging, Depends(_paging)]


def paginate(
    session: Session,
    rows: Select[Row],
    by: InstrumentedAttribute[str],
    paging: Paging,
    view: Callable[[Row], Item],
    *,
    descending: bool = True,
) -> Page[Item]:
    """One page of `rows`, ordered by the unique column `by`. Descending ids give newest first."""
    if paging.after is not None:
        rows = rows.where(by < paging.after if descending else by > paging.after)
    found = session.scalars(rows.order_by(by.desc() if descending else by).limit(paging.limit + 1))
    page = list(found)
    more = len(page) > paging.limit
    del page[paging.limit :]
    return Page(items=[view(row) for row in page], next=getattr(page[-1], by.key) if more else None)
