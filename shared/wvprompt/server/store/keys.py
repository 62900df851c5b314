"""Accounts, their API keys, and the roles that a key carries."""

import hashlib
import secrets
from dataclasses import dataclass

from sqlalchemy import select

from wvprompt.errors import ConflictError, NotFoundError
from wvprompt.schemas.common import Key, KeyRequest, NewKey, Page, Role
from wvprompt.server.store.database import Database
from wvprompt.server.store.paging import Paging, paginate
from wvprompt.server.store.tables import Account, ApiKey, now


@dataclass(frozen=True)
class Caller:
    key_id: str
    account_id: str
    account: str
    roles: frozenset[Role]


def create_key(db: Database, request: KeyRequest, key_id: str | None = None) -> NewKey:
    secret = f"wvp_{secrets.token_urlsafe(32)}"
    with db.write("accounts") as session:
        if key_id and session.get(ApiKey, key_id):
            raise ConflictError(
                f"This request already made key {key_id}, and a key is shown only once. "
                "Revoke it and ask for another."
            )
        account = session.scalar(select(Account).where(Account.name == request.account))
        row = ApiKey(
            id=key_id,
            account=account or Account(name=request.account),
            digest=_digest(secret),
            roles=sorted(set(request.roles)),
            note=request.note,
        )
        session.add(row)
    return NewKey(key=secret, **_view(row).model_dump())


def get_key(db: Database, key_id: str) -> Key:
    with db.read() as session:
        return _view(session.get_one(ApiKey, key_id))


def list_keys(db: Database, paging: Paging) -> Page[Key]:
    with db.read() as session:
        return paginate(session, select(ApiKey), ApiKey.id, paging, _view)


def revoke_key(db: Database, key_id: str) -> Key:
    with db.write() as session:
        row = session.get(ApiKey, key_id)
        if row is None:
            raise NotFoundError(f"There is no key with the id {key_id!r}.")
        row.revoked_at = row.revoked_at or now()
    return _view(row)


def find_caller(db: Database, secret: str) -> Caller | None:
    with db.read() as session:
        return caller_of(session.scalar(select(ApiKey).where(ApiKey.digest == _digest(secret))))


def caller_of(row: ApiKey | None) -> Caller | None:
    if row is None or row.revoked_at:
        return None
    return Caller(row.id, row.account_id, row.account.name, frozenset(map(Role, row.roles)))


def _digest(secret: str) -> str:
    # A key is 256 random bits, so a slow password hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


def _view(row: ApiKey) -> Key:
    return Key(
        id=row.id,
        account=row.account.name,
        roles=[Role(role) for role in row.roles],
        note=row.note,
        created_at=row.created_at,
        revoked_at=row.revoked_at,
    )
