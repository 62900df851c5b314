"""An account's prompts. Each is stored encrypted, as a bundle or as an uploaded prompt file."""

import hashlib
import posixpath
import re
import secrets
from contextlib import suppress
from functools import cached_property

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from wvprompt.claims.claim import Claim
from wvprompt.errors import ConflictError, NotFoundError
from wvprompt.formats.bundle import Bundle
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.images import encode_png
from wvprompt.schemas.developer import UNFINISHED, PromptFacts, PromptInfo
from wvprompt.server.http.idempotency import IdempotencyKey
from wvprompt.server.store import trash
from wvprompt.server.store.tables import now
from wvprompt_developer.account import Account
from wvprompt_developer.jobs import end_job
from wvprompt_developer.tables import JobRow, LicenceRow, PromptRow


class StoredPrompt:
    """A prompt's row and its file, for the length of one request or one turn of a job."""

    def __init__(self, account: Account, row: PromptRow) -> None:
        self.account, self.context, self.row, self.id = account, account.context, row, row.id
        self.facts = PromptFacts(**row.facts)
        self.folder = posixpath.dirname(row.file_key)

    def read(self) -> bytes:
        if not self.row.file_key:
            raise NotFoundError("This prompt's file was lost.")
        return self.context.get_decrypted(self.row.file_key)

    @cached_property
    def bundle(self) -> Bundle:
        self.require_bundle()
        return Bundle.from_bytes(self.read())

    @property
    def content(self) -> Bundle | PromptFile:
        return self.bundle if self.facts.report else PromptFile.from_bytes(self.read())

    @property
    def claim(self) -> Claim:
        claim = Claim.from_bytes(self.read()) if self.row.deleted_at else self.bundle.claim
        if claim is None:
            raise ConflictError("This prompt has neither mark, so there is nothing to claim.")
        return claim

    @property
    def claim_digest(self) -> str:
        """The claim's digest. Earlier releases did not store it, so their whole bundle is read."""
        return self.row.facts.get("claim_digest") or self.claim.digest()

    def require_bundle(self) -> None:
        if self.facts.report is None:
            raise ConflictError("This prompt has no marks yet. First embed a licence code in it.")

    def require_code(self) -> None:
        if not self.facts.has_copies:
            raise ConflictError(
                "This prompt has no licence code, so no copy of it could be traced. "
                "First embed one."
            )

    def count_licences(self, session: Session) -> int:
        return session.scalars(select(func.count()).where(LicenceRow.prompt_id == self.id)).one()


def find_prompt(account: Account, prompt_id: str, *, or_deleted: bool = False) -> StoredPrompt:
    """Find the account's prompt. Set `or_deleted` for work on licences, which outlive it."""
    rows = account.rows(PromptRow, PromptRow.id == prompt_id) if or_deleted else []
    return StoredPrompt(account, rows[0] if rows else account.get(PromptRow, prompt_id))


def add_prompt(account: Account, name: str, data: bytes, once: IdempotencyKey) -> PromptInfo:
    """Store an uploaded bundle, or a prompt file to which a job can then give a licence code."""
    content = Bundle.from_bytes(data) if _is_bundle(data) else PromptFile.from_bytes(data)
    prompt_id = once.id_for(f"{hashlib.sha256(data).hexdigest()} {name}")
    prompt = store(account, prompt_id, name, content)
    with account.context.db.write(f"prompt {prompt.id}") as session:
        if repeated := session.get(PromptRow, prompt.id):
            trash.discard(session, prompt.folder)
        else:
            trash.spare(session, prompt.folder)
            session.add(prompt.row)
    trash.empty(account.context)
    return prompt_view(repeated or prompt.row)


def store(
    account: Account, prompt_id: str, name: str, content: Bundle | PromptFile
) -> StoredPrompt:
    """Write a prompt's files. They are trash until the caller adds the row and calls `spare`."""
    context, bundle = account.context, content if isinstance(content, Bundle) else None
    file = content.prompt if isinstance(content, Bundle) else content
    # `PromptFacts` ignores the header's other fields.
    facts = PromptFacts(**dict(file.header), report=bundle.report if bundle else None)
    digest = bundle.claim.digest() if bundle and bundle.claim else None
    # A random folder, so that a worker that lost this job cannot overwrite secrets now in use.
    folder = f"prompts/{prompt_id}/{secrets.token_hex(8)}"
    row = PromptRow(
        id=prompt_id,
        account_id=account.id,
        name=name,
        facts=facts.model_dump(mode="json") | {"claim_digest": digest},
        file_key=f"{folder}/file",
        sealed_picture=context.vault.encrypt(encode_png(file.picture())),
    )
    trash.expect(context, folder, PromptRow, folder)
    context.put_encrypted(row.file_key, content.to_bytes())
    if bundle and bundle.thumbnails is not None:  # So that its page need not read the bundle.
        context.put_encrypted(f"{folder}/thumbnails", bundle.thumbnails.tobytes())
    return StoredPrompt(account, row)


def delete_prompt(prompt: StoredPrompt) -> None:
    """Erase a prompt's files. Any licences stay, with the claim, so they can still be changed."""
    context, key = prompt.context, ""
    with context.db.read() as session:
        licensed = prompt.count_licences(session)
    if licensed:
        with suppress(NotFoundError):  # A prompt whose file is lost can be deleted too.
            claim = prompt.claim.to_bytes()
            key = f"claims/{prompt.id}-{secrets.token_hex(8)}"
            trash.expect(context, key, PromptRow, key)
            context.put_encrypted(key, claim)
    users = select(JobRow).filter_by(source_id=prompt.id).where(JobRow.status.in_(UNFINISHED))
    with context.db.write() as session:
        row = prompt.account.find(session, PromptRow, prompt.id, lock=True)
        for job in session.scalars(users.with_for_update()).all():
            if job.kind != "copy":
                raise ConflictError(
                    f"The job {job.name!r} uses this prompt. Cancel it, or let it end."
                )
            end_job(session, job, "cancelled")
        session.execute(update(LicenceRow).filter_by(prompt_id=prompt.id).values(copy_key=None))
        if licensed:
            trash.spare(session, key)
            row.file_key, row.deleted_at, row.dataset_id, row.sealed_picture = key, now(), None, b""
        elif prompt.count_licences(session):
            raise ConflictError("This prompt has just been licensed. Try again.")
        else:
            session.delete(row)
        trash.discard(session, f"prompts/{prompt.id}")
    trash.empty(context)


def prompt_view(row: PromptRow) -> PromptInfo:
    facts = PromptFacts(**row.facts)
    return PromptInfo(
        id=row.id,
        name=row.name,
        dataset=row.dataset_id,
        protected=bool(facts.report and facts.report.protected),
        claim=row.claim_id,
        replaces=row.replaces,
        created_at=row.created_at,
        deleted_at=row.deleted_at,
        **dict(facts),
    )


def _is_bundle(data: bytes) -> bool:
    """Tell a bundle from a prompt file by its tensors' names. The parser then checks the rest."""
    header = data[8 : 8 + int.from_bytes(data[:8], "little")]
    return bool(re.search(rb'[{,]"prompt\.\w+":', header))
