"""Publishing, listing, sharing, rolling back and deleting prompts."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from sqlalchemy import delete, select
from sqlalchemy.orm import Session, contains_eager

from wvprompt.errors import ConflictError, ForbiddenError, NotFoundError, unconfirmed
from wvprompt.formats.backbone_names import OWN
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.schemas.common import Page
from wvprompt.schemas.provider import PromptVersion, Publishing, PublishingCheck, Sharing, Task
from wvprompt.server.store import trash
from wvprompt.server.store.context import Context
from wvprompt.server.store.keys import Caller
from wvprompt.server.store.paging import Paging, paginate
from wvprompt_provider.loader import Loader, no_such_task
from wvprompt_provider.settings import Settings, storage_key
from wvprompt_provider.sharing import (
    accounts_named,
    owned_by,
    require_as_seen,
    share,
    sharing_of,
    visible_to,
)
from wvprompt_provider.tables import PromptRow, TaskRow

_SERVED_TASKS = select(TaskRow).join(TaskRow.active).options(contains_eager(TaskRow.active))
_VERSIONS = select(PromptRow).join(PromptRow.task).options(contains_eager(PromptRow.task))
_UNCODED = (
    "This file has no licence code, so no audit can trace a leak of it to its holder. Embed one "
    "with `wvprompt train DATA --from FILE --out NEW`, and publish a licensed copy."
)


class Tasks:
    """Manages tasks. Each belongs to the account that made it, and its users see its classes."""

    def __init__(self, context: Context[Settings], loader: Loader) -> None:
        self._context = context
        self._db = context.db
        self._loader = loader

    def publish(
        self,
        caller: Caller,
        request: Publishing,
        data: bytes,
        id_for: Callable[[str], str],
        seen: str | None = None,
    ) -> PromptVersion:
        """Store a prompt file as a task's new version, and create the task if it is new.

        `id_for` gives the same id each time that one request is retried. With `seen`, the task must
        still exist, and `seen` must be the `fingerprint` of its sharing.
        """
        _require_key_allows(caller, request.task)
        file = PromptFile.from_bytes(data)
        file.require_servable()
        backbone = self._loader.backbone_of(file)
        backbone.check(file)
        digest = hashlib.sha256(data).hexdigest()
        row = PromptRow(
            id=id_for(f"{digest} {request.task}"),
            task_name=request.task,
            backbone=backbone.name,
            classes=file.header.classes,
            sha256=digest,
            size=len(data),
            uncoded=file.untraceable == "uncoded",
            staged=True,
        )
        with self._db.read() as session:
            _admit(session, caller, row, request, seen)
        # The file goes first, so that no row ever names a file that is not there.
        key = storage_key(row.id)
        trash.expect(self._context, key, PromptRow, row.id)
        self._context.put_encrypted(key, data)
        with self._changing(request.task) as session:
            if earlier := _admit(session, caller, row, request, seen):
                row = earlier
            else:
                trash.spare(session, key)
                _add(session, caller, row, self._context.settings.private_by_default)
            if request.private not in (None, row.task.private):
                share(session, row.task, Sharing(private=bool(request.private)))
            if request.activate and row.staged:
                _activate(row)
            return _prompt_view(row)

    def check(self, caller: Caller, request: PublishingCheck) -> None:
        """Refuse what `publish` and `share` would refuse, and store nothing."""
        _require_key_allows(caller, request.task)
        if not OWN.fullmatch(request.backbone):
            self._loader.backbone(request.backbone).check_digest(request.backbone_digest)
        with self._db.read() as session:
            if task := session.get(TaskRow, request.task):
                _require_may_publish(caller, task, request.classes, request.change_classes)
            if request.sharing:
                accounts_named(session, request.sharing)

    def activate(self, caller: Caller, prompt_id: str, *, ask: bool = False) -> PromptVersion:
        """Make a version the active one. With `ask`, refuse a change of classes until confirmed."""
        with self._changing(self.prompt(caller, prompt_id).task) as session:
            row = _own_prompt(session, caller, prompt_id)
            if ask and (change := _class_change(row.task, row.classes)):
                raise unconfirmed(f"{change} Its clients would get other labels.")
            _activate(row)
        return _prompt_view(row)

    def prompt(self, caller: Caller, prompt_id: str) -> PromptVersion:
        with self._db.read() as session:
            return _prompt_view(_own_prompt(session, caller, prompt_id))

    def prompts(self, caller: Caller, task: str | None, paging: Paging) -> Page[PromptVersion]:
        rows = _VERSIONS.where(owned_by(caller))
        if task is not None:
            rows = rows.where(TaskRow.name == task)
        with self._db.read() as session:
            return paginate(session, rows, PromptRow.id, paging, _prompt_view)

    def unanswered(self, caller: Caller) -> list[PromptVersion]:
        """The staged versions of those of the caller's tasks that have no active version."""
        rows = _VERSIONS.where(owned_by(caller), TaskRow.active_prompt_id == "")
        with self._db.read() as session:
            return [_prompt_view(row) for row in session.scalars(rows.order_by(PromptRow.id))]

    def unusable(self, caller: Caller) -> list[str]:
        """The tasks on a limited key's list that are missing, hidden from it or not yet active."""
        usable = select(TaskRow.name).where(visible_to(caller), TaskRow.active_prompt_id != "")
        with self._db.read() as session:
            return sorted(caller.tasks - set(session.scalars(usable))) if caller.tasks else []

    def delete_prompt(self, caller: Caller, prompt_id: str) -> None:
        """Delete a version. If it was active, the newest one that has ever been active takes over.

        Deleting the last version deletes the task.
        """
        with self._changing(self.prompt(caller, prompt_id).task) as session:
            task = _own_prompt(session, caller, prompt_id).task
            session.execute(delete(PromptRow).where(PromptRow.id == prompt_id))
            others = select(PromptRow).filter_by(task_name=task.name)
            best = session.scalar(others.order_by(PromptRow.staged, PromptRow.version.desc()))
            if best is None:
                session.delete(task)
            elif task.active_prompt_id == prompt_id:
                task.active_prompt_id = "" if best.staged else best.id
            trash.discard(session, storage_key(prompt_id))
        trash.empty(self._context)

    def get(self, caller: Caller, name: str) -> Task:
        with self._db.read() as session:
            row = session.scalar(_SERVED_TASKS.where(TaskRow.name == name, visible_to(caller)))
            if row is None:
                raise no_such_task(name)
            return _task_view(caller, row)

    def deep_file(self, caller: Caller, name: str) -> PromptFile | None:
        """The active prompt's file, for its owner's page to draw, if the prompt is deep.

        A pixel prompt gives None, because its picture would leak it.
        """
        own = select(TaskRow.active_prompt_id).where(TaskRow.name == name, owned_by(caller))
        with self._db.read() as session:
            prompt_id = session.scalar(own)
        with suppress(NotFoundError):  # Its page must still let the owner replace a lost file.
            if prompt_id and (file := self._loader.file(prompt_id)).form.deep:
                return file
        return None

    def page(self, caller: Caller, paging: Paging, search: str = "") -> Page[Task]:
        rows = _SERVED_TASKS.where(TaskRow.name.icontains(search.strip(), autoescape=True))
        rows, view = rows.where(visible_to(caller)), partial(_task_view, caller)
        with self._db.read() as session:
            return paginate(session, rows, TaskRow.name, paging, view, descending=False)

    def sharing(self, caller: Caller, name: str) -> Sharing:
        with self._db.read() as session:
            return sharing_of(session, _own_task(session, caller, name))

    def share(
        self, caller: Caller, name: str, sharing: Sharing, seen: str | None = None
    ) -> Sharing:
        with self._changing(name) as session:
            task = _own_task(session, caller, name)
            require_as_seen(session, name, seen)
            share(session, task, sharing)
            return sharing_of(session, task)

    def delete(self, caller: Caller, name: str) -> None:
        with self._changing(name) as session:
            task = _own_task(session, caller, name)
            versions = delete(PromptRow).where(PromptRow.task_name == name)
            for prompt_id in session.scalars(versions.returning(PromptRow.id)).all():
                trash.discard(session, storage_key(prompt_id))
            session.delete(task)
        trash.empty(self._context)

    @contextmanager
    def _changing(self, task: str) -> Iterator[Session]:
        """Lock a task for a change, then refresh it so this process serves the change at once."""
        with self._db.write(f"task {task}") as session:
            yield session
        self._loader.refresh(task)


def _admit(
    session: Session, caller: Caller, new: PromptRow, request: Publishing, seen: str | None
) -> PromptRow | None:
    """Refuse a version that may not be added. If it is stored already, return that row."""
    earlier = session.get(PromptRow, new.id)
    if not earlier and (task := session.get(TaskRow, request.task)):
        _require_may_publish(caller, task, new.classes, request.change_classes)
        same = select(PromptRow).filter_by(task_name=task.name, sha256=new.sha256)
        is_current = (PromptRow.id == task.active_prompt_id) | PromptRow.staged
        earlier = session.scalar(same.where(is_current))
    if not earlier:
        require_as_seen(session, request.task, seen)
    return earlier


def _require_key_allows(caller: Caller, task: str) -> None:
    if not caller.may_use(task):
        raise ForbiddenError("This key is limited to other tasks.")


def _require_may_publish(
    caller: Caller, task: TaskRow, classes: list[str], change_classes: bool
) -> None:
    if task.account_id != caller.account_id:
        raise ConflictError(f"The task {task.name!r} belongs to another account. Pick a new name.")
    if not change_classes and (change := _class_change(task, classes)):
        raise ConflictError(
            f"{change} Pick a new name. To change them all the same, set change_classes "
            '(--change-classes, or "Allow other classes" on a page).'
        )


def _class_change(task: TaskRow, classes: list[str]) -> str | None:
    """How these classes differ from those that the task answers with, if they do."""

    def some(classes: set[str], most: int = 5) -> str:
        names = ", ".join(map(repr, sorted(classes)[:most])) or "none"
        return f"{names} and {len(classes) - most} more" if len(classes) > most else names

    if task.active is None or (old := set(task.active.classes)) == (new := set(classes)):
        return None
    return (
        f"The task {task.name!r} has {len(old)} classes, and this prompt has {len(new)}. "
        f"The task would lose {some(old - new)}, and gain {some(new - old)}."
    )


def _add(session: Session, caller: Caller, row: PromptRow, private: bool) -> None:
    task = session.get(TaskRow, row.task_name) or TaskRow(
        name=row.task_name,
        account_id=caller.account_id,
        active_prompt_id="",
        last_version=0,
        private=private,
    )
    task.last_version += 1
    row.task, row.version = task, task.last_version
    session.add(row)
    session.flush()


def _activate(row: PromptRow) -> None:
    row.task.active_prompt_id, row.staged = row.id, False


def _own_task(session: Session, caller: Caller, name: str) -> TaskRow:
    task = session.scalar(select(TaskRow).where(TaskRow.name == name, visible_to(caller)))
    if task and task.account_id == caller.account_id:
        return task
    if task and task.active_prompt_id:
        raise ForbiddenError(f"The task {name!r} belongs to another account.")
    raise no_such_task(name)


def _own_prompt(session: Session, caller: Caller, prompt_id: str) -> PromptRow:
    row = session.scalar(_VERSIONS.where(PromptRow.id == prompt_id, owned_by(caller)))
    if row is None:
        raise NotFoundError(f"You have no prompt with the id {prompt_id!r}.")
    return row


def _prompt_view(row: PromptRow) -> PromptVersion:
    return PromptVersion(
        id=row.id,
        task=row.task_name,
        version=row.version,
        active=row.task.active_prompt_id == row.id,
        staged=row.staged,
        backbone=row.backbone,
        classes=row.classes,
        sha256=row.sha256,
        size=row.size,
        created_at=row.created_at,
        warning=_UNCODED if row.uncoded else None,
    )


def _task_view(caller: Caller, row: TaskRow) -> Task:
    assert row.active
    return Task(
        name=row.name,
        version=row.active.version,
        backbone=row.active.backbone,
        classes=row.active.classes,
        yours=row.account_id == caller.account_id,
        private=row.private,
    )
