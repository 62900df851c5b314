"""Who may see and use a task. To anyone else, the task appears not to exist."""

import hashlib

from sqlalchemy import ColumnElement, and_, delete, or_, select, true
from sqlalchemy.orm import Session

from wvprompt.errors import ConflictError, InvalidInputError
from wvprompt.schemas.provider import Sharing
from wvprompt.server.store.keys import Caller
from wvprompt.server.store.tables import Account
from wvprompt_provider.tables import ShareRow, TaskRow


def within_limit(caller: Caller, task: ColumnElement[str]) -> ColumnElement[bool]:
    """The SQL condition for `Caller.may_use`, on a column of task names."""
    return true() if caller.tasks is None else task.in_(caller.tasks)


def owned_by(caller: Caller) -> ColumnElement[bool]:
    limit = within_limit(caller, TaskRow.name.expression)
    return and_(limit, TaskRow.account_id == caller.account_id)


def visible_to(caller: Caller) -> ColumnElement[bool]:
    """The SQL condition for tasks that a caller may use. `loader` has the same rule, for speed."""
    shared = select(ShareRow.task_name).filter_by(account_id=caller.account_id)
    allowed = or_(~TaskRow.private, owned_by(caller), TaskRow.name.in_(shared))
    return and_(within_limit(caller, TaskRow.name.expression), allowed)


def sharing_of(session: Session, task: TaskRow) -> Sharing:
    shared = select(ShareRow.account_id).filter_by(task_name=task.name)
    names = session.scalars(select(Account.name).where(Account.id.in_(shared)))
    return Sharing(private=task.private, accounts=sorted(names))


def fingerprint(sharing: Sharing) -> str:
    """A hash of a task's sharing. Forms send it back, to show what their user was looking at."""
    return hashlib.sha256(sharing.model_dump_json().encode()).hexdigest()


def require_as_seen(session: Session, name: str, seen: str | None) -> None:
    """Refuse a form from a stale page, which could give back access that has been withdrawn."""
    if seen is None:
        return
    if (task := session.get(TaskRow, name)) is None:
        raise ConflictError(
            f"The task {name!r} was deleted after this page was loaded, so nothing was uploaded. "
            "To make it again, upload the prompt on the Tasks page."
        )
    if seen != fingerprint(sharing_of(session, task)):
        raise ConflictError(
            f"Someone changed who can use {name!r} after this page was loaded, so nothing was "
            "changed now. Reload the page."
        )


def accounts_named(session: Session, sharing: Sharing) -> set[str]:
    """The ids of the accounts that `sharing` names. An unknown name is refused."""
    accounts = session.scalars(select(Account).where(Account.name.in_(sharing.accounts))).all()
    if unknown := set(sharing.accounts) - {account.name for account in accounts}:
        raise InvalidInputError(
            f"There is no account named {min(unknown)!r} at this provider, so nothing was changed. "
            "Its operator makes an account with its first key."
        )
    return {account.id for account in accounts}


def share(session: Session, task: TaskRow, sharing: Sharing) -> None:
    others = accounts_named(session, sharing) - {task.account_id}
    task.private = sharing.private
    session.execute(delete(ShareRow).filter_by(task_name=task.name))
    session.add_all(ShareRow(task_name=task.name, account_id=other) for other in others)
