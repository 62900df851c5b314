"""Keeps storage in step with the database, even across a crash.

A file is listed as trash before it is written, and the transaction that adds its row takes it off
the list. The one that deletes the row lists it again. So a file that no row names is always
listed, and nothing is ever removed merely because a database does not know it.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from wvprompt.errors import DiskFullError, OutageError
from wvprompt.server.store.context import Context
from wvprompt.server.store.database import take_lock
from wvprompt.server.store.tables import Trash, new_id, now

# Longer than any one file takes to write, or to back up.
GRACE = timedelta(hours=1)
_HOLD = "holds/"

log = logging.getLogger(__name__)


def expect(context: Context[Any], key: str, table: type[object], row_id: str) -> None:
    """Call it before writing a file or folder, which the row with this id will then name."""
    empty(context)
    with context.db.write(key) as session:
        if session.get(table, row_id) is None:  # Else an earlier try of this request won.
            session.merge(Trash(key=key, due=now() + GRACE))


def spare(session: Session, key: str) -> None:
    """Call it in the transaction that adds the file's row."""
    take_lock(session, key)
    session.execute(delete(Trash).where(Trash.key == key))


def discard(session: Session, key: str) -> None:
    """Call it in the transaction that ends a thing, and `empty` after that."""
    take_lock(session, key)
    session.merge(Trash(key=key, due=now()))


def empty(context: Context[Any]) -> None:
    """What cannot be removed now stays listed, for the next start, upload or delete."""
    try:
        with context.db.read() as session:
            keys = session.scalars(select(Trash.key).where(Trash.due <= now())).all()
            holds = select(Trash).where(Trash.key.startswith(_HOLD), Trash.due > now())
            if session.scalar(holds):
                return
        for key in keys:
            with context.db.write(key) as session:
                if (row := session.get(Trash, key)) and row.due <= now():
                    context.storage.delete(key)
                    session.delete(row)
    except (OutageError, DiskFullError, OSError) as error:
        log.warning("Cannot free storage for now: %s", error)


@contextmanager
def holding(context: Context[Any]) -> Iterator[Callable[[], None]]:
    """No process removes a file during the block. It lapses unless renewed within `GRACE`."""
    key = _HOLD + new_id()

    def renew() -> None:
        with context.db.write() as session:
            session.merge(Trash(key=key, due=now() + GRACE))

    renew()
    try:
        yield renew
    finally:
        with context.db.write() as session:
            spare(session, key)
    empty(context)


def drop_holds(session: Session) -> None:
    """For a restore, whose backup has copied its own hold."""
    session.execute(delete(Trash).where(Trash.key.startswith(_HOLD)))
