"""Publishing, listing, rolling back and deleting prompts."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import delete, select
from sqlalchemy.orm import Session, contains_eager, joinedload

from wvprompt.errors import ConflictError, ForbiddenError, NotFoundError
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.schemas.common import Page
from wvprompt.schemas.provider import PromptVersion, Task
from wvprompt.server.store import trash
from wvprompt.server.store.context import Context
from wvprompt.server.store.keys import Caller
from wvprompt.server.store.paging import Paging, paginate
from wvprompt_provider.loader import Loader, no_such_task, storage_key
from wvprompt_provider.settings import Settings
from wvprompt_provider.tables import PromptRow, TaskRow


class Tasks:
    """A task belongs to the account that made it. Anyone may see its name and classes."""

    def __init__(self, context: Context[Settings], loader: Loader) -> None:
        self._context = context
        self._db = context.db
        self._loader = loader

    def publish(self, caller: Caller, name: str, data: bytes, prompt_id: str) -> PromptVersion:
        file = PromptFile.from_bytes(data)
        backbone = self._loader.backbone(file.header.backbone)
        backbone.check(file)
        with self._db.read() as session:
            _check_free(session.get(TaskRow, name), caller)
        # The file goes first, so that no row ever names a file that is not there.
        key = storage_key(prompt_id)
        trash.expect(self._context, key, PromptRow, prompt_id)
        self._context.storage.put(key, self._context.vault.seal(data))
        with self._changing(name) as session:
            trash.spare(session, key)
            task = session.get(TaskRow, name)
            _check_free(task, caller)
            row = session.get(PromptRow, prompt_id)
            if row is None:
                task = task or TaskRow(name=name, account_id=caller.account_id, last_version=0)
                task.last_version += 1
                task.active_prompt_id = prompt_id
                row = PromptRow(
                    id=prompt_id,
                    task=task,
                    version=task.last_version,
                    backbone=backbone.name,
                    classes=file.header.classes,
                    sha256=hashlib.sha256(data).hexdigest(),
                    size=len(data),
                )
                session.add(row)
                session.flush()
            return _prompt_view(row)

    def activate(self, caller: Caller, prompt_id: str) -> PromptVersion:
        with self._changing(self.prompt(caller, prompt_id).task) as session:
            row = _own_prompt(session, caller, prompt_id)
            row.task.active_prompt_id = row.id
        return _prompt_view(row)

    def prompt(self, caller: Caller, prompt_id: str) -> PromptVersion:
        with self._db.read() as session:
            return _prompt_view(_own_prompt(session, caller, prompt_id))

    def prompts(self, caller: Caller, task: str | None, paging: Paging) -> Page[PromptVersion]:
        rows = select(PromptRow).join(PromptRow.task).options(contains_eager(PromptRow.task))
        rows = rows.where(TaskRow.account_id == caller.account_id)
        if task is not None:
            rows = rows.where(TaskRow.name == task)
        with self._db.read() as session:
            return paginate(session, rows, PromptRow.id, paging, _prompt_view)

    def delete_prompt(self, caller: Caller, prompt_id: str) -> None:
        """If it was answering, the newest left takes over. The last takes its task with it."""
        with self._changing(self.prompt(caller, prompt_id).task) as session:
            task = _own_prompt(session, caller, prompt_id).task
            session.execute(delete(PromptRow).where(PromptRow.id == prompt_id))
            others = select(PromptRow.id).where(PromptRow.task_name == task.name)
            newest = session.scalar(others.order_by(PromptRow.version.desc()).limit(1))
            if newest is None:
                session.delete(task)
            elif task.active_prompt_id == prompt_id:
                task.active_prompt_id = newest
            trash.discard(session, storage_key(prompt_id))
        trash.empty(self._context)

    def get(self, name: str) -> Task:
        with self._db.read() as session:
            row = session.get(TaskRow, name, options=[joinedload(TaskRow.active)])
            if row is None:
                raise no_such_task(name)
            return _task_view(row)

    def page(self, paging: Paging) -> Page[Task]:
        rows = select(TaskRow).options(joinedload(TaskRow.active))
        with self._db.read() as session:
            return paginate(session, rows, TaskRow.name, paging, _task_view, descending=False)

    def delete(self, caller: Caller, name: str) -> None:
        with self._changing(name) as session:
            task = session.get(TaskRow, name)
            if task is None:
                raise no_such_task(name)
            if task.account_id != caller.account_id:
                raise ForbiddenError(f"The task {name!r} belongs to another account.")
            versions = delete(PromptRow).where(PromptRow.task_name == name)
            for prompt_id in session.scalars(versions.returning(PromptRow.id)).all():
                trash.discard(session, storage_key(prompt_id))
            session.delete(task)
        trash.empty(self._context)

    @contextmanager
    def _changing(self, task: str) -> Iterator[Session]:
        """One change to a task at a time, which this process serves before it replies."""
        with self._db.write(f"task {task}") as session:
            yield session
        self._loader.refresh(task)


def _check_free(task: TaskRow | None, caller: Caller) -> None:
    if task and task.account_id != caller.account_id:
        raise ConflictError(f"The task {task.name!r} belongs to another account. Pick a new name.")


def _own_prompt(session: Session, caller: Caller, prompt_id: str) -> PromptRow:
    row = session.get(PromptRow, prompt_id, options=[joinedload(PromptRow.task)])
    if row is None or row.task.account_id != caller.account_id:
        raise NotFoundError(f"You have no prompt with the id {prompt_id!r}.")
    return row


def _prompt_view(row: PromptRow) -> PromptVersion:
    return PromptVersion(
        id=row.id,
        task=row.task_name,
        version=row.version,
        active=row.task.active_prompt_id == row.id,
        backbone=row.backbone,
        classes=row.classes,
        sha256=row.sha256,
        size=row.size,
        created_at=row.created_at,
    )


def _task_view(row: TaskRow) -> Task:
    active = row.active
    return Task(
        name=row.name, version=active.version, backbone=active.backbone, classes=active.classes
    )
