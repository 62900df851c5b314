"""Backs up and restores a service, as one zip of its tables, stored files and secret key.

Rows are written as JSON, so a backup of SQLite restores into PostgreSQL, and the other way round.
"""

import base64
import itertools
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.orm import Session

from wvprompt.errors import ConflictError, InvalidInputError, NotFoundError
from wvprompt.files import overwrite, replacing
from wvprompt.progress import Progress, Update, silent
from wvprompt.server.settings import ServiceSettings
from wvprompt.server.store import trash
from wvprompt.server.store.context import Context
from wvprompt.server.store.database import JOBS_FILE, Database, revisions_of, tables_of
from wvprompt.server.store.storage import open_storage
from wvprompt.server.store.tables import Account, Restore, UtcDateTime, Worker, now
from wvprompt.server.store.vault import secret_key

_MANIFEST, _KEY, _TABLES, _FILES = "manifest.json", "secret.key", "tables/", "files/"
_NOT_COPIED = ("alembic_version", Worker.__tablename__)
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError)


class Manifest(BaseModel):
    format: Literal["backup"] = "backup"
    version: Literal[1] = 1
    service: str
    schema_revision: str  # The head of each Alembic branch, with spaces between them.
    created_at: datetime
    rows: int = 0
    files: int = 0


def back_up(settings: ServiceSettings, path: Path, progress: Progress = silent) -> Manifest:
    """Write a backup to `path`, which changes only once every file that a row needs is copied.

    The service may be running: the tables are read in one snapshot, and the files after it.
    """
    context = Context(settings, create=False)
    with (
        trash.holding(context) as renew,
        replacing(path) as file,
        zipfile.ZipFile(file, "w", strict_timestamps=False) as archive,
    ):
        with context.db.snapshot() as session:
            if not _in_use(session):
                raise NotFoundError(f"There is no {settings.service} with data in {settings.home}.")
            revision = " ".join(sorted(revisions_of(session)))
            manifest = Manifest(
                service=settings.service, schema_revision=revision, created_at=now()
            )
            for table in _tables(session):
                manifest.rows += _dump(session, table, archive)
        keys = context.storage.keys()
        for done, key in enumerate(keys, 1):
            renew()
            with suppress(NotFoundError, FileNotFoundError), context.storage.local(key) as source:
                archive.write(source, _FILES + key)
                manifest.files += 1
            progress(Update("backing up", done, len(keys)))
        if missing := _missing_files(settings, archive):
            raise NotFoundError(
                f"No backup was written, because {settings.storage_url or settings.folder} lacks "
                f"{_listed(missing)}. Set WVPROMPT_STORAGE_URL as the service has it. If the files "
                "are lost, register their claims again, and delete their prompts and datasets."
            )
        archive.writestr(_KEY, secret_key(settings))
        archive.writestr(_MANIFEST, manifest.model_dump_json())
    return manifest


def restore(settings: ServiceSettings, path: Path, progress: Progress = silent) -> Manifest:
    """Restore into a stopped service that has no accounts.

    The rows are written last, so a restore that fails can be run again.
    """
    db, storage = Database(settings), open_storage(settings)
    manifest, key, missing = _inspect(settings, path)
    if missing := missing and missing.difference(storage.keys()):
        raise InvalidInputError(
            f"{path} is not a whole backup: it lacks {_listed(missing)}. Use another, or set "
            "WVPROMPT_STORAGE_URL to a storage that still holds them."
        )
    db.require_known(revisions := manifest.schema_revision.split())
    if settings.secret_key and settings.secret_key.get_secret_value() != key:
        raise ConflictError("WVPROMPT_SECRET_KEY is not this backup's key. Unset it to restore.")
    if settings.key_file.exists() and not db.revisions() and secret_key(settings) != key:
        raise ConflictError(
            f"{settings.key_file} is the key of some other database. Restore into a new home."
        )
    settings.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    _reset(db, settings)
    db.migrate(*revisions)
    if not settings.secret_key:
        overwrite(settings.key_file, key.encode())
    with zipfile.ZipFile(path) as archive:
        keys = _files(archive)
        for done, name in enumerate(keys, 1):
            with archive.open(_FILES + name) as source:
                storage.put(name, source)
            progress(Update("restoring", done, len(keys)))
        with db.write() as session:
            for table in _tables(session):
                _load(session, table, archive)
            trash.drop_holds(session)
            db.upgrade(session)
            session.add(Restore())  # When the verifier sees this row, it replays its log.
    db.engine.dispose()
    return manifest


def _inspect(settings: ServiceSettings, path: Path) -> tuple[Manifest, str, set[str]]:
    """Check a backup, and return its manifest, its secret key and the files that it lacks."""
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = Manifest.model_validate_json(archive.read(_MANIFEST))
            if manifest.service != settings.service:
                raise InvalidInputError(f"This is the {manifest.service}'s backup.")
            rows = sum(1 for table in _table_names(archive) for _ in _rows(archive, table))
            if archive.testzip() or (rows, len(_files(archive))) != (manifest.rows, manifest.files):
                raise zipfile.BadZipFile
            return manifest, archive.read(_KEY).decode(), _missing_files(settings, archive)
    except _DAMAGE as error:
        raise InvalidInputError(
            f"{path} is not a whole backup, or comes from a newer wvprompt."
        ) from error


def _missing_files(settings: ServiceSettings, archive: zipfile.ZipFile) -> set[str]:
    """The files that the archive's rows need, and that it does not hold."""
    needed = {
        key
        for table, key_of in settings.stored_files.items()
        if table in _table_names(archive)  # An earlier release had fewer tables.
        for row in _rows(archive, table)
        if (key := key_of(row))
    }
    return needed.difference(_files(archive))


def _listed(keys: set[str]) -> str:
    return f"{len(keys):,} of the files that the database needs ({', '.join(sorted(keys)[:3])})"


def _table_names(archive: zipfile.ZipFile) -> list[str]:
    return [Path(name).stem for name in archive.namelist() if name.startswith(_TABLES)]


def _files(archive: zipfile.ZipFile) -> list[str]:
    return [name.removeprefix(_FILES) for name in archive.namelist() if name.startswith(_FILES)]


def _rows(archive: zipfile.ZipFile, table: str) -> Iterator[dict[str, Any]]:
    with archive.open(f"{_TABLES}{table}.jsonl") as entry:
        yield from map(json.loads, entry)


def _in_use(session: Session) -> bool:
    started = sa.inspect(session.connection()).has_table(Account.__tablename__)
    return started and session.scalar(sa.select(Account.id).limit(1)) is not None


def _reset(db: Database, settings: ServiceSettings) -> None:
    """Drop the tables and jobs of a service that was started but never used. Refuse any other."""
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
    return [table for table in tables_of(session) if table.name not in _NOT_COPIED]


def _dump(session: Session, table: sa.Table, archive: zipfile.ZipFile) -> int:
    count = 0
    with archive.open(f"{_TABLES}{table.name}.jsonl", "w", force_zip64=True) as entry:
        for row in session.execute(table.select().execution_options(yield_per=100)).mappings():
            entry.write(json.dumps(dict(row), default=as_text).encode() + b"\n")
            count += 1
    return count


def _load(session: Session, table: sa.Table, archive: zipfile.ZipFile) -> None:
    for column in table.columns:
        if isinstance(column.type, sa.JSON):
            column.type.none_as_null = column.nullable is True
    rows = (
        {name: from_text(table.c[name], value) for name, value in row.items()}
        for row in _rows(archive, table.name)
    )
    while some := list(itertools.islice(rows, 100)):
        session.execute(table.insert(), some)


def as_text(value: bytes | datetime) -> str:
    return value.isoformat() if isinstance(value, datetime) else base64.b64encode(value).decode()


def from_text(column: sa.ColumnElement[Any], value: Any) -> Any:
    if value is not None and isinstance(column.type, sa.DateTime | UtcDateTime):
        return datetime.fromisoformat(value)
    if value is not None and isinstance(column.type, sa.LargeBinary):
        return base64.b64decode(value)
    return value
