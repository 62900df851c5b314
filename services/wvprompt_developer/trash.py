"""Freeing storage, even across a crash.

The transaction that ends a thing also adds its storage key as a `TrashRow`.
"""

from contextlib import suppress

from sqlalchemy import delete, select

from wvprompt.service.context import Context
from wvprompt_developer.settings import Settings
from wvprompt_developer.tables import TrashRow


def empty_trash(context: Context[Settings]) -> None:
    with context.db.read() as session:
        rows = session.scalars(select(TrashRow)).all()
    for row in rows:
        # Another process may be removing the same files.
        with suppress(FileNotFoundError):
            context.storage.delete(row.key)
            with context.db.write() as session:
                session.execute(delete(TrashRow).where(TrashRow.id == row.id))
