"""The one place where this service makes a licensed copy.

A copy with trained marks takes minutes, and training it again may give other bytes. So a job makes
it once, and it is stored. Other copies only add up code vectors, and are remade for each request.
"""

import hashlib
import secrets
from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import partial

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from wvprompt.errors import NotFoundError
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.schemas.developer import UNFINISHED, CopyState, Job
from wvprompt.schemas.verifier import Licence
from wvprompt.server.store import trash
from wvprompt_developer.jobs import add_job, job_view
from wvprompt_developer.prompts import StoredPrompt
from wvprompt_developer.receipts import DatabaseStore
from wvprompt_developer.running import Run
from wvprompt_developer.tables import JobRow, LicenceRow, PromptRow


class NotMadeYetError(Exception):
    """Raised while jobs are making copies that a request needs. `once_made` waits, and retries."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.job_ids = [job.id for job in jobs]


def get_copy(prompt: StoredPrompt, licence: Licence) -> PromptFile:
    """Return the copy or, if it needs training, start its job and raise `NotMadeYetError`."""
    if not prompt.facts.trains_copies:
        return prompt.bundle.copy(licence.signs)
    with prompt.context.db.read() as session:
        row = _row_of(session, prompt, licence)
    if row.copy_key:
        with suppress(NotFoundError):
            return PromptFile.from_bytes(prompt.context.get_decrypted(row.copy_key))
        with prompt.context.db.write() as session:  # The storage has lost it, so it is made again.
            lost = update(LicenceRow).filter_by(id=row.id, copy_key=row.copy_key)
            session.execute(lost.values(copy_key=None, copy_check=None))
    raise NotMadeYetError(start_copies(prompt, [licence]))


def require_makeable(prompt: StoredPrompt) -> None:
    """Raise if this service may not train the prompt's copies. Call it before drawing a licence."""
    if prompt.facts.trains_copies:
        prompt.context.settings.check_backbone(prompt.facts.backbone)


def start_copies(
    prompt: StoredPrompt, licences: Sequence[Licence], *, can_wait: bool = False
) -> list[Job]:
    """Queue a job for each missing copy that has none, and return all those copies' jobs."""
    if all(copy_state(prompt, licence).ready for licence in licences):
        return []
    require_makeable(prompt)
    recipe, jobs = prompt.bundle.recipe, []
    with prompt.context.db.write() as session:
        # Delivering a copy and deleting the prompt take this lock too.
        prompt.account.find(session, PromptRow, prompt.id, lock=True)
        for licence in licences:
            if (row := _row_of(session, prompt, licence)).copy_key:
                continue
            if (job := _unfinished_job(session, row)) is None:
                job = JobRow(kind="copy", name=prompt.row.name, source_id=prompt.id, can_wait=True)
                job.licence_id, job.licensee = row.id, row.licensee
                add_job(session, prompt.account, job, recipe)
            job.can_wait = job.can_wait and can_wait
            jobs.append(job)
    prompt.context.job_added.set()
    return [job_view(prompt.context, job) for job in jobs]


def copy_state(prompt: StoredPrompt, licence: Licence) -> CopyState:
    if not prompt.facts.trains_copies:
        return CopyState()
    with prompt.context.db.read() as session:
        row = _row_of(session, prompt, licence)
        job = _unfinished_job(session, row)
    return CopyState(ready=bool(row.copy_key), job=job.id if job else None, check=row.copy_check)


def digest_of(prompt: StoredPrompt, row: LicenceRow, licence: Licence) -> str | None:
    """The SHA-256 by which a provider knows the copy, or None if this service never made it."""
    if row.sha256 is None and not (prompt.row.deleted_at or prompt.facts.trains_copies):
        row.sha256 = hashlib.sha256(get_copy(prompt, licence).to_bytes()).hexdigest()
        with prompt.context.db.write() as session:
            session.execute(update(LicenceRow).filter_by(id=row.id).values(sha256=row.sha256))
    return row.sha256


def run_copy(run: Run) -> Generator[None]:
    from wvprompt.pipeline.copying import CopyJob  # It loads torch.

    assert run.source
    with run.context.db.read() as session:
        signs = DatabaseStore(run.source).open(session.get_one(LicenceRow, run.licence_id)).signs
    copy = (yield from run.in_steps(partial(CopyJob, run.source.bundle, signs))).finish()
    key, data = f"prompts/{run.source.id}/copies/{secrets.token_hex(8)}", copy.file.to_bytes()
    trash.expect(run.context, key, LicenceRow, key)
    run.context.put_encrypted(key, data)
    with run.delivering(key) as (session, job):
        row = session.get_one(LicenceRow, run.licence_id)
        row.copy_key, row.copy_check = key, copy.check.model_dump()
        row.sha256 = hashlib.sha256(data).hexdigest()
        job.progress = job.progress | {"dacc": copy.check.dacc}


def _row_of(session: Session, prompt: StoredPrompt, licence: Licence) -> LicenceRow:
    row = DatabaseStore(prompt).row_of(session, licence)
    assert row, "a licence's receipt is kept before its copy is asked for"
    return row


def _unfinished_job(session: Session, row: LicenceRow) -> JobRow | None:
    jobs = select(JobRow).filter_by(licence_id=row.id).where(JobRow.status.in_(UNFINISHED))
    return session.scalar(jobs)
