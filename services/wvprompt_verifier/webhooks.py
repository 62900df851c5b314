"""Delivers a schedule's events to its webhook, signed as standardwebhooks.com specifies."""

import base64
import secrets
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Literal

import httpx
from pydantic import BaseModel, Field
from sqlalchemy import func, select
from sqlalchemy.orm import Session
from standardwebhooks import Webhook as Signer

from wvprompt.errors import BlockedError
from wvprompt.schemas.schedules import Event
from wvprompt.server.http.outgoing import guarded_client
from wvprompt.server.store.tables import now
from wvprompt_verifier.context import Ctx
from wvprompt_verifier.tables import DeliveryRow, ScheduleRow

_REPLY_SECONDS = 10
_RETRY_SECONDS = (2, 60, 300, 1800, 2 * 3600, 6 * 3600, 24 * 3600)


def _new_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes()).decode()


class Webhook(BaseModel):
    """A webhook's URL and signing secret. Stored encrypted, as the URL is often a credential."""

    version: Literal[1] = 1
    url: str = Field(repr=False)
    secret: str = Field(default_factory=_new_secret, repr=False)


def webhook_of(context: Ctx, schedule: ScheduleRow) -> Webhook | None:
    sealed = schedule.sealed_webhook
    return Webhook.model_validate_json(context.vault.decrypt(sealed)) if sealed else None


def announce(session: Session, schedule: ScheduleRow, event: Event) -> None:
    """Queue an event. Call it in the write that causes it, so that none is lost or sent twice."""
    if schedule.sealed_webhook:
        body = event.model_dump_json().encode()
        session.add(DeliveryRow(schedule_id=schedule.id, body=body, due_at=now()))


def unfinished(context: Ctx) -> Sequence[tuple[str, int]]:
    """The next due delivery of each account, so that slow webhooks hold one job slot at most."""
    order = (DeliveryRow.due_at, DeliveryRow.id)
    place = func.row_number().over(partition_by=ScheduleRow.account_id, order_by=order)
    due = select(DeliveryRow.id, DeliveryRow.tries, place.label("place")).join(ScheduleRow)
    ranked = due.where(DeliveryRow.due_at <= now()).subquery()
    with context.db.read() as session:
        first = select(ranked.c.id, ranked.c.tries).where(ranked.c.place == 1)
        return [(row.id, row.tries) for row in session.execute(first)]


def run(context: Ctx, delivery_id: str, tries: int) -> Iterator[None]:
    rows = select(DeliveryRow.body, ScheduleRow).join(ScheduleRow)
    with context.db.read() as session:
        this_try = rows.where(DeliveryRow.id == delivery_id, DeliveryRow.tries == tries)
        found = session.execute(this_try).first()
    if found and (webhook := webhook_of(context, found[1])):
        end(context, delivery_id, tries, _post(context, webhook, delivery_id, found[0]))
    yield


def end(context: Ctx, delivery_id: str, tries: int, problem: str | None) -> None:
    """Record how one attempt to deliver an event ended, and schedule another if it failed."""
    this_try = select(DeliveryRow).filter_by(id=delivery_id, tries=tries)
    its_schedule = select(ScheduleRow).join(DeliveryRow).where(DeliveryRow.id == delivery_id)
    with context.db.write() as session:
        schedule = session.scalar(its_schedule.with_for_update(of=ScheduleRow, key_share=True))
        if schedule is None or (row := session.scalar(this_try)) is None:
            return
        if problem and tries < len(_RETRY_SECONDS):
            row.tries, row.due_at = tries + 1, now() + timedelta(seconds=_RETRY_SECONDS[tries])
            schedule.webhook_problem = f"{problem} It will be tried again."
        else:
            session.delete(row)
            schedule.webhook_problem = problem and f"{problem} The event was given up."


def _post(context: Ctx, webhook: Webhook, event_id: str, body: bytes) -> str | None:
    """Send one event. Returns what went wrong, or None if it was delivered."""
    sent_at = now()
    headers = {
        "Content-Type": "application/json",
        "webhook-id": event_id,
        "webhook-timestamp": str(int(sent_at.timestamp())),
        "webhook-signature": Signer(webhook.secret).sign(event_id, sent_at, body),
    }
    try:
        with guarded_client(context.settings, seconds=_REPLY_SECONDS) as http:
            reply = http.post(webhook.url, content=body, headers=headers)
    except BlockedError:
        return "The verifier may not call the webhook's address."
    except httpx.RequestError:
        return "The webhook could not be reached, or did not answer in time."
    return None if reply.is_success else f"The webhook answered {reply.status_code}."
