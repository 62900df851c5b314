"""Tasks and their versions. The files themselves are in storage."""

from sqlalchemy import ForeignKey, UniqueConstraint, false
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
    # It has never answered, and will not until its owner activates it.
    staged: Mapped[bool] = mapped_column(server_default=false())
    created_at: Mapped[Created]

    task: Mapped[TaskRow] = relationship()
