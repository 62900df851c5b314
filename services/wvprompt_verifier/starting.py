"""Starts audits. `/verify`, `/task-audits` and schedules all check and queue their audits here."""

import asyncio
import hmac
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Query, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from wvprompt.audit.suspect import Suspect
from wvprompt.audit.urls import host_of
from wvprompt.errors import InvalidInputError
from wvprompt.schemas.verifier import LONGEST_WAIT, Audit, Limits, TaskAudit, VerifyRequest
from wvprompt.server.http.idempotency import Idempotency
from wvprompt.server.http.outgoing import check_destination
from wvprompt.server.http.threads import in_thread
from wvprompt_verifier import access, audits, estimates, ordinals, task_audits
from wvprompt_verifier.context import Auditor, Ctx
from wvprompt_verifier.tables import FORM_VERSION, AuditRow, ClaimRow

router = APIRouter(tags=["audits"])

_POLL_SECONDS = 0.2
_STILL_RUNNING = {"description": "Still running: poll `Location`."}
A = TypeVar("A", Audit, TaskAudit)


@dataclass
class _Reply:
    response: Response
    wait: Annotated[float, Query(ge=0, le=LONGEST_WAIT, description="Seconds.")] = LONGEST_WAIT

    async def when_ended(self, get: Callable[[], A], location: str) -> A:
        """Return the audit once it ends or, after `wait` seconds, unfinished with status 202."""
        give_up = time.monotonic() + self.wait
        while (audit := await in_thread(get)).finished_at is None and time.monotonic() < give_up:
            await asyncio.sleep(_POLL_SECONDS)
        if audit.finished_at is None:
            self.response.status_code, self.response.headers["Location"] = 202, location
        return audit


Reply = Annotated[_Reply, Depends()]


@router.post("/verify", responses={202: {"model": Audit, **_STILL_RUNNING}})
async def verify(
    context: Ctx, caller: Auditor, request: VerifyRequest, once: Idempotency, reply: Reply
) -> Audit:
    """Audits an API, and answers with the finished audit if that takes under `wait` seconds."""
    new = await in_thread(start, context, caller, request, once, False)
    return await reply.when_ended(lambda: audits.get(context, caller, new), f"/audits/{new}")


@router.post("/task-audits", responses={202: {"model": TaskAudit, **_STILL_RUNNING}})
async def verify_task(
    context: Ctx, caller: Auditor, request: VerifyRequest, once: Idempotency, reply: Reply
) -> TaskAudit:
    """Audits an API like `/verify`, with each of the owner's claims that has the same classes."""
    new = await in_thread(start, context, caller, request, once, True)
    location = f"/task-audits/{new}"
    return await reply.when_ended(lambda: task_audits.get(context, caller, new), location)


def start(
    context: Ctx, caller: Auditor, request: VerifyRequest, once: Idempotency, all_claims: bool
) -> str:
    """Queue an audit or, with `all_claims`, a task audit. Returns its id."""
    new_id = once.id_for(fingerprint(context, request) + (b"all" if all_claims else b""))
    named = {"task_audit" if all_claims else "id": new_id}
    with admitted(context, caller, request, all_claims) as (session, rows):
        if session.scalar(select(AuditRow.id).filter_by(**named)) is None:
            columns = request_columns(context, request.suspect, request) | named
            queue(session, caller.account_id, rows, request.suspect, columns)
    return new_id


def fingerprint(context: Ctx, request: VerifyRequest) -> bytes:
    """A digest that recognises a repeated request. It is keyed, so it reveals no credential."""
    key = context.secret("fingerprints", secrets.token_bytes)
    return hmac.digest(key, request.model_dump_json().encode(), "sha256")


@contextmanager
def admitted(
    context: Ctx,
    caller: Auditor,
    request: VerifyRequest,
    all_claims: bool,
    webhook: str | None = None,
) -> Iterator[tuple[Session, list[ClaimRow]]]:
    """Check a request, then yield a write transaction and the claims that the request may use.

    A refused request counts as no attempt. The slow checks run outside the lock, so the caller's
    access is checked again inside it, in case a grant was revoked meanwhile.
    """
    asked = caller, request.claim, request.suspect, all_claims
    with context.db.read() as session:
        rows = access.usable_claims(session, *asked)
    for url in filter(None, [request.suspect.url, webhook]):
        check_destination(context.settings, url)
    if refusal := estimates.of_claims(context, rows, request, request.suspect).refusal:
        raise InvalidInputError(refusal)
    with context.db.write(ordinals.lock_of(rows[0].account_id)) as session:
        yield session, access.usable_claims(session, *asked, lock=True)
    context.job_added.set()


def request_columns(context: Ctx, suspect: Suspect, limits: Limits) -> dict[str, Any]:
    """The columns in which an audit or a schedule keeps what was asked for."""
    return {
        "form": suspect.form().model_dump() | {"version": FORM_VERSION},
        "sealed_suspect": context.vault.encrypt(suspect.model_dump_json().encode()),
        "limits": limits.model_dump(include=set(Limits.model_fields)),
    }


def queue(
    session: Session,
    account_id: str,
    claims: Sequence[ClaimRow],
    suspect: Suspect,
    columns: dict[str, Any],
) -> None:
    """Add an audit with each claim. The write must hold the owner's `ordinals.lock_of`."""
    host = host_of(suspect.url)
    for claim in claims:
        audit = AuditRow(
            claim_id=claim.id,
            account_id=account_id,
            status="queued",
            seed=secrets.randbits(63),
            draws=claim.draws,
            host=host,
            **columns,
            **ordinals.of_audit(session, claim, host),
        )
        session.add(audit)
