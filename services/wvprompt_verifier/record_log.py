"""The append-only log of draws and changes, which is kept in storage and so outlives the database.

Every write to a seal, a claim or a licence goes through `writing`. It stores the changed rows as
one signed and encrypted file before the database commits, so no write that was acknowledged can be
missing from the log. Each file names the one before it, and so an account's files form a chain.
"""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import Any, Literal

from cryptography.exceptions import InvalidTag
from pydantic import BaseModel
from sqlalchemy import event
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from wvprompt.errors import InvalidInputError, WvpromptError
from wvprompt.evidence.signing import signed_payload
from wvprompt.server.store.backup import as_text, from_text
from wvprompt.server.store.tables import Account, new_id
from wvprompt_verifier import ordinals
from wvprompt_verifier.context import Ctx, signer
from wvprompt_verifier.tables import ClaimRow, LicenceRow, RecordRow, SealRow

FOLDER = "log"
_TYPE = "application/vnd.wvprompt.log+json"
# In an order that their foreign keys allow.
_LOGGED = (Account, RecordRow, SealRow, ClaimRow, LicenceRow)

log = logging.getLogger(__name__)


class _Write(BaseModel):
    """The rows that one transaction changed, by table. New columns need a new `version`."""

    version: Literal[1] = 1
    previous: str | None
    rows: dict[str, list[dict[str, Any]]]


@contextmanager
def writing(context: Ctx, account_id: str) -> Iterator[Session]:
    """A logged transaction on one account's rows. If it changes nothing, nothing is logged."""
    signer(context)  # The first call may write, so it must come before the transaction.
    stored = None
    changed: dict[object, None] = {}

    def collect(session: Session, *_: object) -> None:
        rows = [*session.new, *filter(session.is_modified, session.dirty)]
        changed.update({row: None for row in rows if isinstance(row, _LOGGED)})

    try:
        with context.db.write(ordinals.lock_of(account_id)) as session:
            event.listen(session, "before_flush", collect)
            yield session
            session.flush()
            if changed:
                stored = append(context, session, account_id, list(changed))
    except WvpromptError:
        if stored:  # The commit failed, so a replay must not carry this write out.
            with suppress(WvpromptError, OSError):
                context.storage.delete(stored)
        raise


def record_of(session: Session, account_id: str) -> RecordRow:
    """Get the account's `RecordRow` within a write, adding one if there is none yet."""
    if (record := session.get(RecordRow, account_id)) is None:
        session.add(record := RecordRow(account_id=account_id))
    return record


def append(context: Ctx, session: Session, account_id: str, changed: Sequence[object]) -> str:
    """Store the next file of the account's chain, and return its storage key."""
    record = record_of(session, account_id)
    previous = record.last_write
    record.last_write = f"{FOLDER}/{account_id}/{_number(previous) + 1:010}-{new_id()}"
    # The account is in each file, because it too may be newer than the backup.
    rows = dict.fromkeys([session.get_one(Account, account_id), record, *changed])
    tables = {
        table.__tablename__: [
            {column.name: getattr(row, column.name) for column in table.__table__.columns}
            for row in rows
            if isinstance(row, table)
        ]
        for table in _LOGGED
    }
    payload = json.dumps(dict(_Write(previous=previous, rows=tables)), default=as_text).encode()
    signed = json.dumps(signer(context).sign(payload, _TYPE)).encode()
    context.put_encrypted(record.last_write, signed)
    return record.last_write


def files_by_account(context: Ctx) -> dict[str, list[str]]:
    files = context.storage.keys(FOLDER)
    return {account: list(own) for account, own in groupby(files, lambda file: file.split("/")[1])}


def replay(context: Ctx, session: Session, account_id: str, files: Sequence[str]) -> bool:
    """Apply the files that continue the account's chain. Returns False if the chain is broken."""
    record = session.get(RecordRow, account_id)
    last = record.last_write if record else None
    ahead = [file for file in files if _number(file) > _number(last)]
    # Two files share a number if the first one's process died before its commit. The later counts.
    for _, rivals in groupby(ahead, _number):
        writes = ((file, _read(context, file)) for file in reversed(list(rivals)))
        found = next(((file, w) for file, w in writes if w and w.previous == last), None)
        if found is None:
            return False
        try:
            with session.begin_nested():
                _apply(session, found[1])
        except IntegrityError:  # The write needs a row that neither the backup nor the log has.
            return False
        last = found[0]
    return True


def _apply(session: Session, write: _Write) -> None:
    for table in _LOGGED:
        columns = table.__table__.columns
        for row in write.rows[table.__tablename__]:
            session.merge(table(**{name: from_text(columns[name], row[name]) for name in row}))
        session.flush()


def _read(context: Ctx, file: str) -> _Write | None:
    try:
        signed = json.loads(context.get_decrypted(file))
        return _Write.model_validate_json(signed_payload(signed, _TYPE, signer(context).public_key))
    except (InvalidTag, InvalidInputError):
        log.warning("The log's file %s is damaged, or is encrypted under a later key.", file)
        return None


def _number(file: str | None) -> int:
    return int(file.rpartition("/")[2].partition("-")[0]) if file else 0
