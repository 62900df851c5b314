"""After a restore: replays the log, and asks owners to confirm a record that may have a gap.

An account's record is its seals, claims and licences. While it is unconfirmed, audits do not say
whether a use is licensed.
"""

from pathlib import Path

from fastapi import APIRouter
from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from wvprompt.errors import ConflictError, NotFoundError
from wvprompt.schemas.verifier import RecordConfirmation, RecordInfo
from wvprompt.server.http.access import Developer
from wvprompt.server.store import backup, trash
from wvprompt.server.store.context import Context
from wvprompt.server.store.storage import Storage, open_storage
from wvprompt.server.store.tables import Account, Restore, now
from wvprompt_verifier import record_log
from wvprompt_verifier.context import Ctx, signer
from wvprompt_verifier.settings import Settings
from wvprompt_verifier.tables import ClaimRow, RecordRow, claim_file

router = APIRouter(prefix="/record", tags=["record"])


def restore(
    settings: Settings, path: Path, log: str | None = None, *, nothing_lost: bool = False
) -> tuple[backup.Manifest, list[str]]:
    """Restore a backup and `recover`. `log` is the old verifier's home, or its storage's URL."""
    source = None
    if log:
        place = {"storage_url": log} if "://" in log else {"storage_url": None, "home": Path(log)}
        source = open_storage(settings.model_copy(update=place))
        if not source.keys(record_log.FOLDER):
            raise NotFoundError(f"{log} is not a home or a storage that holds a verifier's log.")
    manifest = backup.restore(settings, path)
    context = Context(settings, create=False)
    unconfirmed = recover(context, source, nothing_lost=nothing_lost)
    context.db.engine.dispose()
    return manifest, unconfirmed


def recover(
    context: Ctx, source: Storage | None = None, *, nothing_lost: bool = False
) -> list[str]:
    """Finish a restore, if one is pending, by replaying the log in storage and in `source`.

    A log cannot show whether its last files are missing. So each record is left unconfirmed, unless
    the operator passes `nothing_lost` and the log agrees. Returns the names of the accounts that
    must confirm their records.
    """
    signer(context)  # The first call may write, so it must come before the transaction.
    with context.db.read() as session:
        restores = session.scalar(select(func.count()).select_from(Restore))
        last_writes = set(session.scalars(select(RecordRow.last_write)))
    if not restores:
        return []
    if source:
        nothing_lost &= last_writes.issubset(source.keys(record_log.FOLDER))
        for file in set(source.keys()).difference(context.storage.keys()):
            context.storage.put(file, source.get(file))
    files = record_log.files_by_account(context)
    # The earlier releases kept no log, so neither their restores nor their last writes are known.
    nothing_lost &= restores == 1 and bool(last_writes or not files)

    with context.db.write("recovery") as session:
        if not session.scalars(delete(Restore).returning(Restore.restored_at)).all():
            return []  # Another process came first.
        whole = {
            account: record_log.replay(context, session, account, own)
            for account, own in files.items()
        }
        for claim_id in session.scalars(select(ClaimRow.id)).all():
            trash.spare(session, claim_file(claim_id))  # The backup may date from mid-registration.
        for account in session.scalars(select(Account.id)).all():
            if not (nothing_lost and whole.get(account, True)):
                note_gap(session, account)
                record_log.append(context, session, account, [])
        unconfirmed = select(Account.name).join(RecordRow).filter_by(confirmed_at=None)
        return sorted(session.scalars(unconfirmed.where(RecordRow.gap_at.is_not(None))))


def note_gap(session: Session, account_id: str) -> None:
    """Record that this account's writes from before now may be missing."""
    record = record_log.record_of(session, account_id)
    record.gap_at, record.confirmed_at = now(), None


def state(session: Session, account_id: str) -> RecordInfo:
    if session.scalar(select(Restore).limit(1)):  # A worker started before `recover` had run.
        return RecordInfo(gap_at=now())
    if (record := session.get(RecordRow, account_id)) is None:
        return RecordInfo()
    revision = record.last_write and record.last_write.rpartition("/")[2]
    return RecordInfo(revision=revision, gap_at=record.gap_at, confirmed_at=record.confirmed_at)


@router.get("", name="get_record")
def get(context: Ctx, caller: Developer) -> RecordInfo:
    """The state of your record. Until it is `confirmed`, audits do not say if a use is licensed."""
    with context.db.read() as session:
        return state(session, caller.account_id)


@router.post("/confirm", name="confirm_record")
def confirm(context: Ctx, caller: Developer, request: RecordConfirmation) -> RecordInfo:
    """Confirms, after a restore, that all your licences are right as they now stand."""
    with record_log.writing(context, caller.account_id) as session:
        if not (record := state(session, caller.account_id)).confirmed:
            if record.revision != request.revision:
                raise ConflictError("Your licences have changed since you looked. Look again.")
            record_log.record_of(session, caller.account_id).confirmed_at = now()
    return get(context, caller)
