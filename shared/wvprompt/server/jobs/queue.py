"""Every account's unfinished jobs, as an operator sees and cancels them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from wvprompt.errors import ConflictError, NotFoundError
from wvprompt.schemas.common import Page, QueuedJob
from wvprompt.server.store import trash
from wvprompt.server.store.context import Context
from wvprompt.server.store.paging import Paging, paginate
from wvprompt.server.store.tables import Account

_UNFINISHED = ("queued", "running")


@dataclass(frozen=True)
class Queue:
    # The table of a service's jobs. Its rows have `id`, `account_id`, `status` and `created_at`.
    table: type[Any]
    # Describes a job in a few words, which give none of its owner's secrets away.
    title: Callable[[Any], str]
    # Marks a locked, unfinished row as `cancelled`, and records that an operator did so.
    cancel: Callable[[Session, Any], None]


def list_jobs(context: Context[Any], queue: Queue, paging: Paging) -> Page[QueuedJob]:
    """One page of every account's queued and running jobs, oldest first."""
    rows = select(queue.table).where(queue.table.status.in_(_UNFINISHED))
    with context.db.read() as session:

        def view(row: Any) -> QueuedJob:
            return _view(session, queue, row)

        return paginate(session, rows, queue.table.id, paging, view, descending=False)


def cancel_job(context: Context[Any], queue: Queue, job_id: str) -> QueuedJob:
    with context.db.write() as session:
        row = session.get(queue.table, job_id, with_for_update=True)
        if row is None:
            raise NotFoundError(f"There is no job with the id {job_id!r}.")
        if row.status in _UNFINISHED:
            queue.cancel(session, row)
            session.flush()
            session.refresh(row)
        elif row.status != "cancelled":
            raise ConflictError(f"This job has already ended, as {row.status}.")
        cancelled = _view(session, queue, row)
    trash.empty(context)
    return cancelled


def _view(session: Session, queue: Queue, row: Any) -> QueuedJob:
    return QueuedJob(
        id=row.id,
        account=session.get_one(Account, row.account_id).name,
        title=queue.title(row),
        status=row.status,
        created_at=row.created_at,
    )
