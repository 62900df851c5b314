"""The routes that services share: health, metrics, keys, and the queue of jobs."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy import select

from wvprompt.schemas.common import Key, KeyRequest, LoanRequest, NewKey, Page, QueuedJob
from wvprompt.server.http.access import AnyCaller, AnyContext, Operator
from wvprompt.server.http.idempotency import Idempotency
from wvprompt.server.jobs import queue
from wvprompt.server.store import keys
from wvprompt.server.store.paging import PagingQuery

health = APIRouter(tags=["health"])
key_routes = APIRouter(tags=["keys"])
queue_routes = APIRouter(prefix="/queue", tags=["queue"])


@health.get("/healthz")
async def alive() -> dict[str, str]:
    """Succeeds if the process answers."""
    return {"status": "ok"}


@health.get("/readyz")
def ready(context: AnyContext) -> dict[str, str]:
    """Succeeds if the service has started, and its database answers."""
    with context.db.read() as session:
        session.execute(select(1))
    return {"status": "ok", "service": context.settings.service}


@health.get("/metrics", response_class=PlainTextResponse)
def metrics(request: Request) -> Response:
    """Prometheus metrics of this process."""
    return Response(generate_latest(request.app.state.registry), media_type=CONTENT_TYPE_LATEST)


@key_routes.get("/keys/me")
def whoami(context: AnyContext, caller: AnyCaller) -> Key:
    """The account and roles of the key that asks."""
    return keys.get_key(context.db, caller.key_id)


@key_routes.post("/keys", status_code=201)
def create_key(body: KeyRequest, context: AnyContext, _: Operator, once: Idempotency) -> NewKey:
    return keys.create_key(context.db, body, once.id_for(body.model_dump_json()))


@key_routes.post("/keys/lent", status_code=201)
def lend_key(body: LoanRequest, context: AnyContext, caller: AnyCaller) -> NewKey:
    """Make a temporary key with some of your roles, to hand out in place of your own."""
    return keys.lend_key(context.db, caller, body)


@key_routes.get("/keys")
def list_keys(
    context: AnyContext, _: Operator, paging: PagingQuery, account: str | None = None
) -> Page[Key]:
    """List keys, newest first. With `account`, list only that account's."""
    return keys.list_keys(context.db, paging, account)


@key_routes.delete("/keys/{key_id}")
def revoke_key(key_id: str, request: Request, context: AnyContext, caller: AnyCaller) -> Key:
    """An operator may revoke any key. Any other key may revoke only those that it lent."""
    revoked = keys.revoke_key(context.db, key_id, caller)
    request.app.state.callers.forget()
    return revoked


@queue_routes.get("")
def list_queue(
    request: Request, context: AnyContext, _: Operator, paging: PagingQuery
) -> Page[QueuedJob]:
    """Every account's queued and running jobs, oldest first."""
    return queue.list_jobs(context, request.app.state.queue, paging)


@queue_routes.post("/{job_id}/cancel")
def cancel_any_job(job_id: str, request: Request, context: AnyContext, _: Operator) -> QueuedJob:
    return queue.cancel_job(context, request.app.state.queue, job_id)
