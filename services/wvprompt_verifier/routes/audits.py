"""Audits, their certificates, and the key that checks those."""

import asyncio
import time
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import PlainTextResponse
from starlette.concurrency import run_in_threadpool

from wvprompt.schemas.common import Page
from wvprompt.schemas.verifier import LONGEST_WAIT, Audit, StoredQuery, VerifyRequest
from wvprompt.server.http.access import Developer
from wvprompt.server.http.idempotency import Idempotency
from wvprompt.server.store.paging import PagingQuery
from wvprompt_verifier import audits
from wvprompt_verifier.context import signer
from wvprompt_verifier.routes import Auditor, Ctx

router = APIRouter(tags=["audits"])

_POLL_SECONDS = 0.2


@router.post(
    "/verify", responses={202: {"model": Audit, "description": "Still running: poll `Location`."}}
)
async def verify(
    body: VerifyRequest,
    response: Response,
    context: Ctx,
    caller: Auditor,
    once: Idempotency,
    wait: Annotated[float, Query(ge=0, le=LONGEST_WAIT, description="Seconds.")] = LONGEST_WAIT,
) -> Audit:
    """Audits an API, and answers with the finished audit if that takes under `wait` seconds."""
    give_up = time.monotonic() + wait
    audit = await run_in_threadpool(
        lambda: audits.start(context, caller, body, once.id_for(audits.fingerprint(context, body)))
    )
    while audit.finished_at is None and time.monotonic() < give_up:
        await asyncio.sleep(_POLL_SECONDS)
        audit = await run_in_threadpool(audits.get, context, caller, audit.id)
    if audit.finished_at is None:
        response.status_code = 202
        response.headers["Location"] = f"/audits/{audit.id}"
    return audit


@router.get("/audits")
def list_audits(
    context: Ctx, caller: Auditor, paging: PagingQuery, claim: str | None = None
) -> Page[Audit]:
    """Those that you asked for, and all audits of your claims."""
    return audits.list_audits(context, caller, paging, claim)


@router.get("/audits/{audit_id}")
def get_audit(audit_id: str, context: Ctx, caller: Auditor) -> Audit:
    return audits.get(context, caller, audit_id)


@router.get("/audits/{audit_id}/certificate")
def get_certificate(audit_id: str, context: Ctx, caller: Auditor) -> Response:
    """An in-toto statement in a DSSE envelope."""
    return Response(audits.certificate(context, caller, audit_id), media_type="application/json")


@router.get("/audits/{audit_id}/queries")
def list_queries(
    audit_id: str, context: Ctx, caller: Developer, paging: PagingQuery
) -> Page[StoredQuery]:
    """Every query and its answer, for the claim's owner."""
    return audits.list_queries(context, caller, audit_id, paging)


@router.get(
    "/audits/{audit_id}/queries/{query_id}/image",
    response_class=Response,
    responses={200: {"content": {"image/png": {}}}},
)
def get_query_image(audit_id: str, query_id: str, context: Ctx, caller: Developer) -> Response:
    """For the claim's owner."""
    return Response(audits.query_image(context, caller, audit_id, query_id), media_type="image/png")


@router.get("/public-key", response_class=PlainTextResponse)
def get_public_key(context: Ctx) -> str:
    """The Ed25519 key that checks this verifier's certificates, as PEM. It needs no API key."""
    return signer(context).public_key.decode()
