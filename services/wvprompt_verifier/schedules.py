"""Audits that repeat. Each run is a task audit, whose audits count as attempts like any other."""

from datetime import timedelta
from functools import partial

from fastapi import APIRouter
from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from wvprompt.audit.suspect import Suspect
from wvprompt.audit.urls import host_of
from wvprompt.errors import ConflictError, ForbiddenError, InvalidInputError, NotFoundError
from wvprompt.schemas.common import Page, Role
from wvprompt.schemas.schedules import (
    Event,
    EventData,
    FullSchedule,
    RunResult,
    Schedule,
    ScheduleRequest,
)
from wvprompt.schemas.verifier import TaskAudit
from wvprompt.server.http.idempotency import Idempotency
from wvprompt.server.store.keys import caller_of
from wvprompt.server.store.paging import PagingQuery, paginate
from wvprompt.server.store.tables import ApiKey, new_id, now
from wvprompt_verifier import access, audits, ordinals, starting, task_audits, webhooks
from wvprompt_verifier.context import Auditor, Ctx
from wvprompt_verifier.tables import (
    FORM_VERSION,
    UNFINISHED,
    AuditRow,
    ClaimRow,
    DeliveryRow,
    ScheduleRow,
)

router = APIRouter(prefix="/schedules", tags=["schedules"])

MAX_SCHEDULES = 100  # Per account.


@router.post("", status_code=201, name="add_schedule")
def add(context: Ctx, caller: Auditor, request: ScheduleRequest, once: Idempotency) -> FullSchedule:
    """Audits now, and again each `every` seconds. The schedule keeps credentials until deleted."""
    schedule_id = once.id_for(starting.fingerprint(context, request))
    if request.every < (least := context.settings.min_interval_seconds):
        raise InvalidInputError(f"This verifier repeats an audit every {least:,} s at most.")
    if request.method == "paper":
        raise InvalidInputError(
            "The paper's test cannot show a copy, so a schedule of it would never report one. "
            "Leave out `method`: each run still gives the paper's verdict."
        )
    sealed_webhook = None
    if url := request.webhook:
        sealed_webhook = context.vault.encrypt(webhooks.Webhook(url=url).model_dump_json().encode())
    with starting.admitted(context, caller, request, request.all_claims, url) as (session, _):
        if session.get(ScheduleRow, schedule_id) is None:
            mine = select(func.count()).where(ScheduleRow.account_id == caller.account_id)
            if session.execute(mine).scalar_one() >= MAX_SCHEDULES:
                raise ConflictError(
                    f"An account has at most {MAX_SCHEDULES} schedules. Delete one."
                )
            row = ScheduleRow(
                id=schedule_id,
                claim_id=request.claim,
                account_id=caller.account_id,
                all_claims=request.all_claims,
                every=request.every,
                sealed_webhook=sealed_webhook,
                next_at=now(),
                **starting.request_columns(context, request.suspect, request),
            )
            session.add(row)
            session.flush()
            _start_if_due(context, session, row)
    return get(context, caller, schedule_id)


@router.get("/{schedule_id}", name="get_schedule")
def get(context: Ctx, caller: Auditor, schedule_id: str) -> FullSchedule:
    with context.db.read() as session:
        row = _visible(session, caller, schedule_id)
    webhook = webhooks.webhook_of(context, row) if row.account_id == caller.account_id else None
    return FullSchedule(**dict(_view(context, row)), webhook_secret=webhook and webhook.secret)


@router.get("")
def list_schedules(context: Ctx, caller: Auditor, paging: PagingQuery) -> Page[Schedule]:
    """Your own schedules, and all that use your claims."""
    with context.db.read() as session:
        rows = select(ScheduleRow).where(access.visible_to(caller, ScheduleRow))
        return paginate(session, rows, ScheduleRow.id, paging, partial(_view, context))


@router.delete("/{schedule_id}", status_code=204)
def delete_schedule(context: Ctx, caller: Auditor, schedule_id: str) -> None:
    """Deletes a schedule and its credentials, and cancels any run under way. Its audits stay."""
    with context.db.write() as session:
        row = _visible(session, caller, schedule_id, lock=True)
        if row.account_id != caller.account_id:
            raise ForbiddenError("This is a grantee's schedule. Revoke the grant to stop it.")
        if row.running:  # Its audits hold the credentials too.
            audits.end_as_cancelled(session, AuditRow.task_audit == row.running)
        session.execute(delete(DeliveryRow).filter_by(schedule_id=row.id))
        session.delete(row)


def stop_unapproved(context: Ctx, claim_id: str) -> None:
    """Stop the schedules that a changed grant no longer allows, without waiting for a run."""
    rows = select(ScheduleRow).filter_by(claim_id=claim_id, stopped=None).order_by(ScheduleRow.id)
    with context.db.write() as session:
        for row in session.scalars(rows.with_for_update(key_share=True)).all():
            _claims_or_stop(context, session, row)


def tick(context: Ctx) -> None:
    """Notes the runs that have ended, and starts those that are due. Any replica may do either."""
    under_way = select(AuditRow.id).where(AuditRow.task_audit == ScheduleRow.running, UNFINISHED)
    needs_attention = ScheduleRow.running.is_not(None) | (ScheduleRow.next_at <= now())
    rows = select(ScheduleRow.id, ClaimRow.account_id).join(ClaimRow)
    with context.db.read() as session:
        found = session.execute(rows.where(needs_attention, ~under_way.exists())).all()
    for schedule_id, owner in found:
        with context.db.write(ordinals.lock_of(owner)) as session:
            # Another replica may have handled this schedule meanwhile, so read the row again.
            row = session.get(ScheduleRow, schedule_id, with_for_update={"key_share": True})
            if row and row.running:
                parts = task_audits.members(session, row.running)
                _note_result(session, row, task_audits.combine(row.running, parts))
            if row and not row.running:
                _start_if_due(context, session, row)
        context.job_added.set()


def _start_if_due(context: Ctx, session: Session, row: ScheduleRow) -> None:
    """Start the next run if it is due. Runs that were missed are skipped."""
    if row.next_at is None or row.next_at > now():
        return
    every = timedelta(seconds=row.every)
    row.next_at += every * ((now() - row.next_at) // every + 1)
    if claims := _claims_or_stop(context, session, row):
        row.running, row.runs = new_id(), row.runs + 1
        columns = {
            # The schedule's stored form is reused, so a new release cannot unhide a secret.
            "form": row.form | {"version": FORM_VERSION},
            "sealed_suspect": row.sealed_suspect,
            "limits": row.limits,
            "task_audit": row.running,
        }
        starting.queue(session, row.account_id, claims, _suspect(context, row), columns)


def _claims_or_stop(context: Ctx, session: Session, row: ScheduleRow) -> list[ClaimRow]:
    keys = session.scalars(select(ApiKey).filter_by(account_id=row.account_id, revoked_at=None))
    roles = {role for key in keys if (caller := caller_of(key)) for role in caller.roles}
    claim, suspect = session.get_one(ClaimRow, row.claim_id), _suspect(context, row)
    if roles.isdisjoint([Role.AUDITOR, Role.DEVELOPER]):
        row.stopped = "Its account no longer has a key that may audit."
    elif claims := access.approved_claims(session, row.account_id, claim, suspect, row.all_claims):
        return claims
    else:
        row.stopped = "The claim's owner no longer approves this URL."
    row.next_at = row.sealed_suspect = None
    event = Event(type="schedule.stopped", timestamp=now(), data=_event_data(row))
    webhooks.announce(session, row, event)
    return []


def _note_result(session: Session, row: ScheduleRow, run: TaskAudit) -> None:
    if run.finished_at is None:
        return
    row.running = None
    if run.status == "cancelled":
        return
    previous_licensee = row.latest_licensee
    previous = RunResult.model_validate(row.latest) if row.latest else None
    latest = RunResult(
        task_audit=run.id,
        verdict=run.verdict or "inconclusive",  # A failed run is reported too.
        names_licensee=run.licensee is not None,
        authorised=run.authorised,
        listed=run.listed,
        lapsed=run.lapsed,
    )
    row.latest, row.latest_licensee = latest.model_dump(), run.licensee
    is_same = previous and previous.model_copy(update={"task_audit": run.id}) == latest
    if not (is_same and previous_licensee == run.licensee):
        data = _event_data(row, previous)
        event = Event(type="verdict.changed", timestamp=run.finished_at, data=data)
        webhooks.announce(session, row, event)


def _suspect(context: Ctx, row: ScheduleRow) -> Suspect:
    assert row.sealed_suspect
    return Suspect.model_validate_json(context.vault.decrypt(row.sealed_suspect))


def _event_data(row: ScheduleRow, previous: RunResult | None = None) -> EventData:
    url = row.form["url"]
    return row.as_reply(EventData, schedule=row.id, claim=row.claim_id, url=url, previous=previous)


def _visible(
    session: Session, caller: Auditor, schedule_id: str, lock: bool = False
) -> ScheduleRow:
    is_visible = access.visible_to(caller, ScheduleRow)
    rows = select(ScheduleRow).where(ScheduleRow.id == schedule_id, is_visible)
    if (row := session.scalar(rows.with_for_update() if lock else rows)) is None:
        raise NotFoundError(f"There is no schedule with the id {schedule_id!r}.")
    return row


def _view(context: Ctx, row: ScheduleRow) -> Schedule:
    webhook = webhooks.webhook_of(context, row)
    return row.as_reply(
        Schedule,
        claim=row.claim_id,
        suspect=row.form,
        auditor=row.auditor.name,
        webhook_host=host_of(webhook.url) if webhook else None,
    )
