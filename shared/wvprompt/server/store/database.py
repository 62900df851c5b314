"""Read and write transactions that behave alike on SQLite and PostgreSQL."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import alembic.command
import alembic.config
import alembic.script
import alembic.util
import sqlalchemy as sa
from alembic.migration import MigrationContext
from sqlalchemy.orm import Session

from wvprompt.errors import ConflictError, DiskFullError, InvalidInputError, OutageError
from wvprompt.server.settings import ServiceSettings

MIGRATIONS = Path(__file__).with_name("migrations")
# The file of DBOS's tables, with SQLite. With PostgreSQL they are in the schema `dbos`.
JOBS_FILE = "jobs.sqlite"
# SQLite gives IOERR_SHMSIZE when it cannot grow its WAL's index. 53100 is PostgreSQL's code.
_DISK_FULL = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE, "53100")
_SQLITE_OPTIONS: dict[str, Any] = {"timeout": 30}
# No prepared statements, which would be lost when PgBouncer hands out another connection.
POSTGRES_OPTIONS: dict[str, Any] = {"prepare_threshold": None}


class Database:
    def __init__(self, settings: ServiceSettings) -> None:
        self.settings = settings
        self.url = _url(settings)
        self.embedded = self.url.get_backend_name() == "sqlite"
        self._alembic = _alembic(settings.migrations)
        self.engine = sa.create_engine(
            self.url,
            pool_pre_ping=True,
            max_overflow=15,
            hide_parameters=True,
            connect_args=_SQLITE_OPTIONS if self.embedded else POSTGRES_OPTIONS,
        )
        if self.embedded:
            sa.event.listen(self.engine, "connect", _tune_sqlite)
        sa.event.listen(self.engine, "begin", _begin_sqlite if self.embedded else _begin_postgres)
        self._writer = self.engine.execution_options(writes=True)
        self._quick_writer = self._writer.execution_options(skips_flush=True)

    def read(self) -> AbstractContextManager[Session]:
        return _transaction(self.engine)

    def snapshot(self) -> AbstractContextManager[Session]:
        """A read that sees every table as it was at one instant."""
        level = {} if self.embedded else {"isolation_level": "REPEATABLE READ"}
        return _transaction(self.engine.execution_options(**level))

    @contextmanager
    def write(self, lock: str | None = None) -> Iterator[Session]:
        """A write transaction, committed when the block ends. Keep it short, and never nest them.

        SQLite runs all writes one at a time. PostgreSQL does so only for those with the same
        `lock`. Name a lock when what you write depends on what you read, or select
        `with_for_update`.
        """
        with _transaction(self._writer) as session:
            if lock:
                take_lock(session, lock)
            yield session

    def quick_write(self) -> AbstractContextManager[Session]:
        """A write that does not wait for the disk, for frequent data that could be produced again.

        It survives a killed process. A power cut may lose it, unless a `write` has ended since.
        """
        return _transaction(self._quick_writer)

    def revisions(self) -> tuple[str, ...]:
        """The schema's current Alembic revisions. There are none before the first start."""
        if self.embedded and not Path(str(self.url.database)).exists():
            return ()  # Connecting would create the file.
        with self.read() as session:
            return revisions_of(session)

    def require_known(self, revisions: Sequence[str]) -> None:
        try:
            alembic.script.ScriptDirectory.from_config(self._alembic).get_revisions(
                tuple(revisions)
            )
        except alembic.util.CommandError as error:
            raise ConflictError(
                f"The data belongs to another service or to a newer wvprompt: {error}"
            ) from error

    def migrate(self, *revisions: str) -> None:
        """Upgrade the schema to these `revisions`, or by default to the newest."""
        with self.write("migrations") as session:
            self.upgrade(session, *revisions)

    def upgrade(self, session: Session, *revisions: str) -> None:
        self.require_known(revisions_of(session))
        self._alembic.attributes["connection"] = session.connection()
        for revision in revisions or ["heads"]:
            alembic.command.upgrade(self._alembic, revision)


def revisions_of(session: Session) -> tuple[str, ...]:
    return MigrationContext.configure(session.connection()).get_current_heads()


def tables_of(session: Session) -> list[sa.Table]:
    """The tables that the database has, each after those that it refers to."""
    metadata = sa.MetaData()
    metadata.reflect(session.connection())
    return metadata.sorted_tables


def take_lock(session: Session, name: str) -> None:
    """Hold a named lock until the write ends. SQLite needs none, as it runs one write at a time."""
    if session.connection().dialect.name == "postgresql":
        number = sa.func.hashtextextended(name, 0)
        session.execute(sa.select(sa.func.pg_advisory_xact_lock(number)))


def _url(settings: ServiceSettings) -> sa.URL:
    if settings.database_url is None:
        return sa.URL.create("sqlite", database=str(settings.folder.resolve() / "database.sqlite"))
    scheme, _, rest = settings.database_url.get_secret_value().partition("://")
    if scheme not in ("postgres", "postgresql", "postgresql+psycopg"):
        raise InvalidInputError("WVPROMPT_DATABASE_URL must start with postgresql://.")
    # Each service needs a database of its own. `{service}` lets one setting name all three.
    url = sa.make_url(f"postgresql+psycopg://{rest.replace('{service}', settings.service)}")
    return url.set(query={"connect_timeout": "5", **url.query})


def _alembic(migrations: Path) -> alembic.config.Config:
    config = alembic.config.Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    config.set_main_option("path_separator", "newline")
    folders = f"{MIGRATIONS / 'versions'}\n{migrations}"
    config.set_main_option("version_locations", folders.replace("%", "%%"))
    return config


def _tune_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    connection.isolation_level = None
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: sa.Connection) -> None:
    options = connection.get_execution_options()
    level = "NORMAL" if options.get("skips_flush") else "FULL"
    if connection.info.get("synchronous", "FULL") != level:  # It cannot change after BEGIN.
        connection.exec_driver_sql(f"PRAGMA synchronous={level}")
        connection.info["synchronous"] = level
    # A writer locks at once. If it read first, SQLite would fail it instead of letting it wait.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if options.get("writes") else "BEGIN")


def _begin_postgres(connection: sa.Connection) -> None:
    # A machine that vanishes in a transaction would otherwise hold its locks for hours. PgBouncer
    # refuses connection options, so each transaction sets the timeout, unless the operator has.
    connection.exec_driver_sql(
        "SELECT set_config(name, '60s', true) "
        "FROM (VALUES ('idle_in_transaction_session_timeout')) AS setting (name) "
        "WHERE current_setting(name) = '0'"
    )
    if connection.get_execution_options().get("skips_flush"):
        connection.exec_driver_sql("SET LOCAL synchronous_commit = off")


def is_full(error: sa.exc.SQLAlchemyError) -> bool:
    return _code(error) in _DISK_FULL


def _code(error: sa.exc.SQLAlchemyError) -> int | str | None:
    cause = getattr(error, "orig", None)
    return getattr(cause, "sqlite_errorcode", None) or getattr(cause, "sqlstate", None)


@contextmanager
def _transaction(engine: sa.Engine) -> Iterator[Session]:
    try:
        with Session(engine, expire_on_commit=False) as session, session.begin():
            yield session
    except sa.exc.IntegrityError as error:
        raise ConflictError("Another request changed the same thing. Try again.") from error
    except sa.exc.DataError as error:
        raise InvalidInputError("A value holds a NUL character or is out of range.") from error
    except (sa.exc.OperationalError, sa.exc.InternalError, sa.exc.TimeoutError) as error:
        if _code(error) == sqlite3.SQLITE_ERROR:  # Faulty SQL, which is a bug and not an outage.
            raise
        if is_full(error):
            raise DiskFullError from error
        raise OutageError("The service cannot reach its database. Try again soon.") from error
