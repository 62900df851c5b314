"""Moving a service's data to a new secret key.

One transaction switches to the new key, and stores the old one encrypted under it. From then on the
new key is enough to read everything, even if the re-encryption that follows is interrupted.
"""

import secrets
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from filelock import FileLock
from pydantic import SecretStr

from wvprompt.errors import ConflictError, InvalidInputError, WrongKeyError
from wvprompt.files import is_in_use, overwrite
from wvprompt.progress import Progress, Update, silent
from wvprompt.server.settings import ServiceSettings
from wvprompt.server.store.context import Context
from wvprompt.server.store.database import tables_of
from wvprompt.server.store.vault import VERSION, read_key

_ROWS_AT_ONCE = 200


@dataclass(frozen=True)
class Rotation:
    """How many database values and stored files were re-encrypted."""

    values: int
    files: int


def rotate_key(settings: ServiceSettings, progress: Progress = silent) -> Rotation:
    """Re-encrypt a stopped service's data under a new secret key.

    After an interruption, call it again with the same settings.
    """
    if settings.secret_key and settings.new_secret_key in (None, settings.secret_key):
        raise InvalidInputError(
            "The key comes from WVPROMPT_SECRET_KEY, so give another in WVPROMPT_NEW_SECRET_KEY."
        )
    with suppress(WrongKeyError):  # Refuse a mistyped home before the lock creates it.
        Context(settings, create=False).db.engine.dispose()
    with FileLock(settings.folder / "start.lock"):
        if is_in_use(settings.running_folder):
            raise ConflictError(f"The {settings.service} is running. Stop it and its workers.")
        context, new = _open(settings), settings.new_secret_key
        key = new.get_secret_value() if new else secrets.token_urlsafe(32)
        if settings.secret_key:
            context.change_key(key)
        else:
            overwrite(settings.next_key_file, key.encode())
            context.change_key(read_key(settings.next_key_file))
            settings.next_key_file.replace(settings.key_file)
        done = Rotation(_reencrypt_rows(context, progress), _reencrypt_files(context, progress))
    context.db.engine.dispose()
    return done


def _open(settings: ServiceSettings) -> Context[Any]:
    """Open under the old key or, if an interrupted rotation already switched, under the new one."""
    try:
        return Context(settings, create=False)
    except WrongKeyError:
        if settings.secret_key:
            return _open_under(settings, settings.new_secret_key)
        if not settings.next_key_file.exists():
            raise
    context = _open_under(settings, SecretStr(read_key(settings.next_key_file)))
    settings.next_key_file.replace(settings.key_file)
    return context


def _open_under(settings: ServiceSettings, key: SecretStr | None) -> Context[Any]:
    return Context(settings.model_copy(update={"secret_key": key}), create=False)


def _reencrypt_rows(context: Context[Any], progress: Progress) -> int:
    """Re-encrypt the database. Every binary column is tried, so that none has to be listed."""
    with context.db.read() as session:
        columns = [column for table in tables_of(session) for column in table.columns]
    binary = [column for column in columns if isinstance(column.type, sa.LargeBinary)]
    return sum(_reencrypt_column(context, column, progress) for column in binary)


def _reencrypt_column(context: Context[Any], column: sa.Column[bytes], progress: Progress) -> int:
    identity, count = list(column.table.primary_key), 0
    may_be_encrypted = sa.func.substr(column, 1, 1) == VERSION
    with context.db.read() as session:
        rows = session.execute(sa.select(*identity).where(may_be_encrypted)).all()
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        progress(Update(f"encrypting {column.table.name}", first, len(rows)))
        with context.db.write() as session:
            for row in rows[first : first + _ROWS_AT_ONCE]:
                this = [part == value for part, value in zip(identity, row, strict=True)]
                old = session.scalar(sa.select(column).where(*this).with_for_update())
                if old and (new := context.vault.reencrypt(old)):
                    session.execute(column.table.update().where(*this).values({column: new}))
                    count += 1
    return count


def _reencrypt_files(context: Context[Any], progress: Progress) -> int:
    keys, count = context.storage.keys(), 0
    for done, key in enumerate(keys):
        progress(Update("encrypting files", done, len(keys)))
        with context.storage.local(key) as path, path.open("rb") as file:
            # A dataset is not encrypted, and may not fit in memory.
            new = file.read(1) == VERSION and context.vault.reencrypt(VERSION + file.read())
        if new:
            context.storage.put(key, new)
            count += 1
    return count
