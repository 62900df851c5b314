"""One file that holds all of a service: its tables, its stored files and its secret key.

Rows are written as JSON, so a backup of SQLite restores into PostgreSQL, and the other way round.
"""

import base64
import itertools
import json
import zipfile
import zlib
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, ValidationError
from sqlalchemy.orm import Session

from wvprompt.errors import ConflictError, InvalidInputError, NotFoundError
from wvprompt.files import replacing
from wvprompt.progress import Progress, Update, silent
from wvprompt.server.settings import ServiceSettings
from wvprompt.server.store import trash
from wvprompt.server.store.context import Context
from wvprompt.server.store.database import JOBS_FILE, Database
from wvprompt.server.store.storage import open_storage
from wvprompt.server.store.tables import Account, Worker, now
from wvprompt.server.store.vault import KEY_FILE, secret_key

_MANIFEST = "manifest.json"
_NOT_COPIED = ("alembic_version", Worker.__tablename__)
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValidationError)


class Manifest(BaseModel):
    format: Literal["backup"] = "backup"
    version: Literal[1] = 1
    service: str
    schema_revision: str
    created_at: datetime
    rows: int = 0
    files: int = 0


def back_up(settings: ServiceSettings, path: Path, progress: Progress = silent) -> Manifest:
    """Safe while the service runs: the tables are read at one instant, and the files after it."""
    context = Context(settings)
    with (
        trash.holding(context) as renew,
        replacing(path) as file,
        zipfile.ZipFile(file, "w") as archive,
    ):
        with context.db.read() as session:
            if not context.db.embedded:
                session.execute(sa.text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
            if not _in_use(session):
                raise NotFoundError(f"There is no {settings.service} with data in {settings.home}.")
            revision = session.scalar(sa.text("SELECT version_num FROM alembic_version"))
            manifest = Manifest(
                service=settings.service, schema_revision=revision, created_at=now()
            )
            for table in _tables(session):
                manifest.rows += _dump(session, table, archive)
        keys = context.storage.keys()
        for done, key in enumerate(keys, 1):
            renew()
            # Only a file that no row above names can have been removed meanwhile.
            with suppress(NotFoundError, FileNotFoundError), context.storage.local(key) as source:
                archive.write(source, f"files/{key}")
                manifest.files += 1
            progress(Update("backing up", done, len(keys)))
        archive.writestr(KEY_FILE, secret_key(settings))
        archive.writestr(_MANIFEST, manifest.model_dump_json())
    return manifest


def restore(settings: ServiceSettings, path: Path, progress: Progress = silent) -> Manifest:
    """Into a stopped service with no accounts. Rows come last, so a failed try can be redone."""
    manifest, key = _inspect(path)
    if manifest.service != settings.service:
        raise InvalidInputError(f"This is the {manifest.service}'s backup.")
    if settings.secret_key and settings.secret_key.get_secret_value() != key:
        raise ConflictError("WVPROMPT_SECRET_KEY is not this backup's key. Unset it to restore.")
    settings.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    db, storage = Database(settings), open_storage(settings)
    _reset(db, settings)
    db.migrate(manifest.schema_revision)
    if not settings.secret_key:
        with replacing(settings.folder / KEY_FILE) as file:
            file.write(key.encode())
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.startswith("files/")]
        for done, name in enumerate(names, 1):
            with archive.open(name) as source:
                storage.put(name.removeprefix("files/"), source)
            progress(Update("restoring", done, len(names)))
        with db.write() as session:
            for table in _tables(session):
                _load(session, table, archive)
            trash.drop_holds(session)
    db.migrate()
    db.engine.dispose()
    return manifest


def _inspect(path: Path) -> tuple[Manifest, str]:
    try:
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged} is damaged")
            manifest = Manifest.model_validate_json(archive.read(_MANIFEST))
            return manifest, archive.read(KEY_FILE).decode()
    except _DAMAGE as error:
        raise InvalidInputError(
            f"{path} is not a whole backup, or comes from a newer wvprompt."
        ) from error


def _in_use(session: Session) -> bool:
    started = sa.inspect(session.connection()).has_table(Account.__tablename__)
    return started and session.scalar(sa.select(Account.id).limit(1)) is not None


def _reset(db: Database, settings: ServiceSettings) -> None:
    """Clear what a service that was started, but never used, has left."""
    with db.write() as session:
        connection = session.connection()
        metadata = sa.MetaData()
        metadata.reflect(connection)
        foreign = metadata.tables and Account.__tablename__ not in metadata.tables
        if foreign or _in_use(session):
            raise ConflictError(
                f"The {settings.service}'s database is in use. Restore into a new home or database."
            )
        metadata.drop_all(connection)
        # DBOS would take a restored job for one that it has already run.
        if not db.embedded:
            session.execute(sa.text("DROP SCHEMA IF EXISTS dbos CASCADE"))
    for path in settings.folder.glob(f"{JOBS_FILE}*"):
        path.unlink()


def _tables(session: Session) -> list[sa.Table]:
    metadata = sa.MetaData()
    metadata.reflect(session.connection())
    return [table for table in metadata.sorted_tables if table.name not in _NOT_COPIED]


def _dump(session: Session, table: sa.Table, archive: zipfile.ZipFile) -> int:
    count = 0
    with archive.open(f"tables/{table.name}.jsonl", "w", force_zip64=True) as entry:
        for row in session.execute(table.select().execution_options(yield_per=100)).mappings():
            entry.write(json.dumps(dict(row), default=_as_text).encode() + b"\n")
            count += 1
    return count


def _load(session: Session, table: sa.Table, archive: zipfile.ZipFile) -> None:
    for column in table.columns:
        if isinstance(column.type, sa.JSON):
            column.type.none_as_null = column.nullable is True
    with archive.open(f"tables/{table.name}.jsonl") as entry:
        rows = (
            {name: _from_text(table.c[name], value) for name, value in json.loads(line).items()}
            for line in entry
        )
        while some := list(itertools.islice(rows, 100)):
            session.execute(table.insert(), some)


def _as_text(value: bytes | datetime) -> str:
    return value.isoformat() if isinstance(value, datetime) else base64.b64encode(value).decode()


def _from_text(column: sa.Column[Any], value: Any) -> Any:
    if value is not None and isinstance(column.type, sa.DateTime):
        return datetime.fromisoformat(value)
    if value is not None and isinstance(column.type, sa.LargeBinary):
        return base64.b64decode(value)
    return value
