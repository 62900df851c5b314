"""The tables that every service has, and the column types for each service's own tables."""

import secrets
import time
from datetime import UTC, datetime
from typing import Annotated, Any

from sqlalchemy import JSON, DateTime, Dialect, ForeignKey, TypeDecorator
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship


def new_id() -> str:
    """A unique id that starts with the time, so that sorting by id sorts by age."""
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(5)}"


def now() -> datetime:
    return datetime.now(UTC)


class UtcDateTime(TypeDecorator[datetime]):
    """A time that both databases store as naive UTC, because SQLite has no time zones."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


TYPES = {datetime: UtcDateTime, dict[str, Any]: JSON, list[str]: JSON, list[int]: JSON}

Id = Annotated[str, mapped_column(primary_key=True, default=new_id)]
Created = Annotated[datetime, mapped_column(default=now)]
# An account's id. Accounts are never deleted, so it needs no foreign key.
Owner = Annotated[str, mapped_column(index=True)]


class Table(DeclarativeBase):
    type_annotation_map = TYPES


class Account(Table):
    __tablename__ = "accounts"

    id: Mapped[Id]
    name: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[Created]


class ApiKey(Table):
    __tablename__ = "api_keys"

    id: Mapped[Id]
    account_id: Mapped[Owner] = mapped_column(ForeignKey(Account.id))
    digest: Mapped[str] = mapped_column(unique=True)
    roles: Mapped[list[str]]
    note: Mapped[str | None]
    created_at: Mapped[Created]
    revoked_at: Mapped[datetime | None]
    # Set for a key that another key has lent.
    lender_id: Mapped[str | None]
    expires_at: Mapped[datetime | None]
    tasks: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))

    account: Mapped[Account] = relationship(lazy="joined")


class Token(Table):
    """A sign-in link or a browser's session. Only its hash is stored."""

    __tablename__ = "tokens"

    digest: Mapped[str] = mapped_column(primary_key=True)
    key_id: Mapped[str] = mapped_column(ForeignKey(ApiKey.id))
    expires_at: Mapped[datetime] = mapped_column(index=True)


class Reservation(Table):
    """The id that a request with an `Idempotency-Key` creates, however often it is sent."""

    __tablename__ = "reservations"

    key_digest: Mapped[str] = mapped_column(primary_key=True)
    content_digest: Mapped[str]
    reserved_id: Mapped[str]
    created_at: Mapped[Created] = mapped_column(index=True)


class Secret(Table):
    __tablename__ = "secrets"

    name: Mapped[str] = mapped_column(primary_key=True)
    encrypted: Mapped[bytes] = mapped_column("sealed")


class Restore(Table):
    __tablename__ = "restores"

    restored_at: Mapped[Created] = mapped_column(primary_key=True)


class Trash(Table):
    """A stored file or folder that no row refers to, and when it may be removed."""

    __tablename__ = "trash"

    key: Mapped[str] = mapped_column(primary_key=True)
    due: Mapped[datetime]


class Worker(Table):
    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    # Changes with every heartbeat. Other workers watch for the change, so clocks need not agree.
    beat: Mapped[str]
