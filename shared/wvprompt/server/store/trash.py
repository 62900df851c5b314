"""Deletes the stored files that no row refers to, even across a crash.

1. Before a file is written, `expect` lists it as trash, due in an hour.
2. The transaction that adds its row calls `spare`, which takes it off the list.
3. The transaction that deletes its row calls `discard`, which lists it again, due at once.
4. `empty` removes the files that are due.

So a file that no row refers to is always listed, and no file is removed merely because the database
does not know it.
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
    """List a file or folder as trash before writing it, in case its row is never added."""
    empty(context)
    with context.db.write(key) as session:
        if session.get(table, row_id) is None:  # A retried request finds its row already there.
            session.merge(Trash(key=key, due=now() + GRACE))


def spare(session: Session, key: str) -> None:
    """Take a file off the trash list. Call it in the transaction that adds the file's row."""
    take_lock(session, key)
    session.execute(delete(Trash).where(Trash.key == key))


def discard(session: Session, key: str) -> None:
    """List a file as trash, in the transaction that deletes its row. Call `empty` afterwards."""
    take_lock(session, key)
    session.merge(Trash(key=key, due=now()))


def empty(context: Context[Any]) -> None:
    """Remove the files that are due. Any that fail wait for the next start, upload or delete."""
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
    """Stop every process from removing files, and yield a function that renews this hold.

    The hold lapses unless it is renewed at least once in each `GRACE`.
    """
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
    """Delete all holds. A restore must, because a backup has the hold under which it was made."""
    session.execute(delete(Trash).where(Trash.key.startswith(_HOLD)))
