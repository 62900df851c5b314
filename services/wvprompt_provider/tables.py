"""Tasks, their versions, their sharing and their usage. The prompt files are in storage."""

from sqlalchemy import BigInteger, ForeignKey, UniqueConstraint, false
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from wvprompt.server.store.tables import TYPES, Created, Id, Owner


class Table(DeclarativeBase):
    type_annotation_map = TYPES


class TaskRow(Table):
    __tablename__ = "tasks"

    name: Mapped[str] = mapped_column(primary_key=True)
    account_id: Mapped[Owner]
    # Empty while every version is staged. Clients then see no such task.
    active_prompt_id: Mapped[str]
    # A deleted version's number is never given out again.
    last_version: Mapped[int]
    # A private task is seen only by its owner, and by the accounts that it is shared with.
    private: Mapped[bool] = mapped_column(server_default=false())

    active: Mapped["PromptRow | None"] = relationship(
        primaryjoin="foreign(TaskRow.active_prompt_id) == PromptRow.id", viewonly=True
    )


class PromptRow(Table):
    __tablename__ = "prompts"
    __table_args__ = (UniqueConstraint("task_name", "version"),)

    id: Mapped[Id]
    task_name: Mapped[str] = mapped_column(ForeignKey(TaskRow.name))
    version: Mapped[int]
    backbone: Mapped[str]
    classes: Mapped[list[str]]
    sha256: Mapped[str]
    size: Mapped[int]
    # Whether the file says that it has no licence code.
    uncoded: Mapped[bool] = mapped_column(server_default=false())
    # Whether it was uploaded without being activated, and has never been active since.
    staged: Mapped[bool] = mapped_column(server_default=false())
    created_at: Mapped[Created]

    task: Mapped[TaskRow] = relationship()


class ShareRow(Table):
    __tablename__ = "shares"

    # Shares are deleted with the task, so that a new task of the same name does not inherit them.
    task_name: Mapped[str] = mapped_column(
        ForeignKey(TaskRow.name, ondelete="CASCADE"), primary_key=True
    )
    account_id: Mapped[Owner] = mapped_column(primary_key=True)


class UsageRow(Table):
    """What one process has counted for a key, a task and a day. It outlives the task."""

    __tablename__ = "usage"

    id: Mapped[Id]
    day: Mapped[str] = mapped_column(index=True)  # In UTC, as 2026-01-31.
    task: Mapped[str]
    # The task's owner at the time. Another account may take the name later.
    owner_id: Mapped[Owner]
    key_id: Mapped[str] = mapped_column(index=True)
    account_id: Mapped[Owner]
    requests: Mapped[int] = mapped_column(BigInteger)
    images: Mapped[int] = mapped_column(BigInteger)
