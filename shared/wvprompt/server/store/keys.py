"""Accounts, their API keys, and the roles that a key carries."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from wvprompt.errors import ConflictError, ForbiddenError, InvalidInputError, NotFoundError
from wvprompt.schemas.common import Key, KeyRequest, LoanRequest, NewKey, Page, Role
from wvprompt.server.store.database import Database
from wvprompt.server.store.paging import Paging, paginate
from wvprompt.server.store.tables import Account, ApiKey, now


@dataclass(frozen=True)
class Caller:
    key_id: str
    account_id: str
    account: str
    roles: frozenset[Role]
    tasks: frozenset[str] | None = None  # None allows every task.
    lender_id: str | None = None  # The key that lent this one.

    def may_use(self, task: str) -> bool:
        """Whether this key's list of tasks allows `task`. The task may still be private."""
        return self.tasks is None or task in self.tasks


def create_key(db: Database, request: KeyRequest, key_id: str | None = None) -> NewKey:
    with db.write("accounts") as session:
        if key_id and session.get(ApiKey, key_id):
            raise ConflictError(
                f"This request already made key {key_id}, and a key is shown only once. "
                "Revoke it and ask for another."
            )
        account = session.scalar(select(Account).where(Account.name == request.account))
        row = ApiKey(id=key_id, account=account or Account(name=request.account), note=request.note)
        row.tasks = _task_limit(db, request.tasks)
        return _issue(session, row, request.roles)


def lend_key(db: Database, caller: Caller, request: LoanRequest) -> NewKey:
    with db.write("accounts") as session:
        lender = session.get_one(ApiKey, caller.key_id)
        if lender.lender_id or lender.revoked_at or not caller.roles.issuperset(request.roles):
            raise ForbiddenError("A key can lend only its own roles, and a lent key none.")
        if Role.OPERATOR in request.roles:
            raise ForbiddenError("The role operator is never lent: it can make keys that last.")
        if not all(map(caller.may_use, request.tasks or ())):
            raise ForbiddenError("A key that is limited to tasks can lend only those.")
        expires_at = now() + timedelta(seconds=request.seconds)
        row = ApiKey(account=lender.account, lender_id=lender.id, expires_at=expires_at)
        row.tasks = _task_limit(db, request.tasks) or lender.tasks
        return _issue(session, row, request.roles)


def get_key(db: Database, key_id: str) -> Key:
    with db.read() as session:
        return _view(session.get_one(ApiKey, key_id))


def list_keys(db: Database, paging: Paging, account: str | None = None) -> Page[Key]:
    rows = select(ApiKey)
    if account is not None:
        rows = rows.where(ApiKey.account.has(name=account))
    with db.read() as session:
        return paginate(session, rows, ApiKey.id, paging, _view)


def revoke_key(db: Database, key_id: str, by: Caller | None = None) -> Key:
    """Revoke a key, and every key that it has lent."""
    with db.write("accounts") as session:
        row = session.get(ApiKey, key_id)
        if by and Role.OPERATOR not in by.roles and not (row and row.lender_id == by.key_id):
            raise ForbiddenError("This needs a key with the role operator, or the key's lender.")
        if row is None:
            raise NotFoundError(f"There is no key with the id {key_id!r}.")
        for ended in (row, *session.scalars(select(ApiKey).filter_by(lender_id=key_id))):
            ended.revoked_at = ended.revoked_at or now()
    return _view(row)


def find_caller(db: Database, secret: str) -> Caller | None:
    with db.read() as session:
        return caller_of(session.scalar(select(ApiKey).where(ApiKey.digest == _digest(secret))))


def caller_of(row: ApiKey | None) -> Caller | None:
    if row is None or row.revoked_at or (row.expires_at and row.expires_at <= now()):
        return None
    roles, tasks = frozenset(map(Role, row.roles)), frozenset(row.tasks) if row.tasks else None
    return Caller(row.id, row.account_id, row.account.name, roles, tasks, row.lender_id)


def _task_limit(db: Database, tasks: list[str] | None) -> list[str] | None:
    if tasks and not db.settings.has_tasks:
        raise InvalidInputError(
            f"The {db.settings.service} has no tasks. Only the provider's keys can be limited."
        )
    return sorted(set(tasks)) if tasks else None


def _issue(session: Session, row: ApiKey, roles: list[Role]) -> NewKey:
    secret = f"wvp_{secrets.token_urlsafe(32)}"
    row.digest, row.roles = _digest(secret), sorted(set(roles))
    session.add(row)
    session.flush()
    return NewKey(key=secret, **_view(row).model_dump())


def _digest(secret: str) -> str:
    # A key is 256 random bits, so a slow password hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


def _view(row: ApiKey) -> Key:
    same_names = {name: getattr(row, name) for name in Key.model_fields}
    return Key.model_validate(same_names | {"account": row.account.name})
