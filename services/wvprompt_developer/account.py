"""An account of the developer service, through which it reaches its own rows and no others."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from wvprompt.errors import NotFoundError
from wvprompt.schemas.common import Page
from wvprompt.server.store import tables
from wvprompt.server.store.context import Context
from wvprompt.server.store.paging import Paging, paginate
from wvprompt_developer.settings import Settings
from wvprompt_developer.tables import DatasetRow, JobRow, PromptRow

Row = TypeVar("Row", DatasetRow, JobRow, PromptRow)
Item = TypeVar("Item")


@dataclass(frozen=True)
class Account:
    context: Context[Settings]
    id: str

    @cached_property
    def name(self) -> str:
        with self.context.db.read() as session:
            return session.get_one(tables.Account, self.id).name

    def find(self, session: Session, table: type[Row], row_id: str, *, lock: bool = False) -> Row:
        """Return the account's row. Another's row, or a deleted prompt, raises as if missing."""
        row = session.get(table, row_id, with_for_update=lock)
        if row is None or row.account_id != self.id or getattr(row, "deleted_at", None):
            raise NotFoundError(f"You have no {table.__tablename__[:-1]} with the id {row_id!r}.")
        return row

    def get(self, table: type[Row], row_id: str) -> Row:
        """Return the account's row, like `find`, but for a caller that has no open session."""
        with self.context.db.read() as session:
            return self.find(session, table, row_id)

    def rows(self, table: type[Row], *where: ColumnElement[bool]) -> list[Row]:
        """The account's rows that meet the conditions, oldest first."""
        own = select(table).filter_by(account_id=self.id).where(*where)
        with self.context.db.read() as session:
            return list(session.scalars(own.order_by(table.id)))

    def page(
        self,
        table: type[Row],
        paging: Paging,
        view: Callable[[Row], Item],
        *where: ColumnElement[bool],
    ) -> Page[Item]:
        own = select(table).filter_by(account_id=self.id).where(*where)
        with self.context.db.read() as session:
            return paginate(session, own, table.id, paging, view)
