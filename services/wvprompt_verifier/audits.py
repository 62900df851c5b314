"""Routes that show an audit's findings and queries, and that cancel an audit."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy import ColumnElement, delete, select, update
from sqlalchemy.orm import Session

from wvprompt.audit.rounds import view_of
from wvprompt.claims.plan import Query, render
from wvprompt.errors import ConflictError, ForbiddenError, NotFoundError
from wvprompt.images import encode_png
from wvprompt.schemas.common import Page
from wvprompt.schemas.verifier import Audit, Status, StoredQuery, Waiting
from wvprompt.server.http.access import Developer
from wvprompt.server.store.paging import PagingQuery, paginate
from wvprompt.server.store.tables import now
from wvprompt_verifier import access, claims
from wvprompt_verifier.context import Auditor, Ctx, returns_file
from wvprompt_verifier.tables import UNFINISHED, AnswerRow, AuditRow, ExchangeRow

router = APIRouter(prefix="/audits", tags=["audits"])


@router.get("")
def list_audits(
    context: Ctx, caller: Auditor, paging: PagingQuery, claim: str | None = None
) -> Page[Audit]:
    """The audits that you asked for, and all audits of your claims."""
    rows = select(AuditRow).where(access.visible_to(caller, AuditRow))
    if claim is not None:
        rows = rows.filter_by(claim_id=claim)
    with context.db.read() as session:
        return paginate(session, rows, AuditRow.id, paging, view)


@router.get("/{audit_id}", name="get_audit")
def get(context: Ctx, caller: Auditor, audit_id: str) -> Audit:
    with context.db.read() as session:
        return view(access.audit(session, caller, audit_id))


@router.post("/{audit_id}/cancel", name="cancel_audit")
def cancel(context: Ctx, caller: Auditor, audit_id: str) -> Audit:
    """Cancels an audit that you asked for. It gets no verdict, but counts as an attempt."""
    cancel_all(context, caller, [get(context, caller, audit_id)])
    return get(context, caller, audit_id)


@router.get("/{audit_id}/queries")
def list_queries(
    context: Ctx, caller: Developer, audit_id: str, paging: PagingQuery
) -> Page[StoredQuery]:
    """Every query and its answer, for the claim's owner."""
    with context.db.read() as session:
        access.own_claim(session, caller, access.audit(session, caller, audit_id).claim_id)
        rows, show = select(AnswerRow).filter_by(audit_id=audit_id), partial(stored_query, context)
        return paginate(session, rows, AnswerRow.id, paging, show, descending=False)


@router.get("/{audit_id}/queries/{query_id}/image", **returns_file("image/png"))
def get_query_image(context: Ctx, caller: Developer, audit_id: str, query_id: str) -> Response:
    """The image that a query sent, for the claim's owner."""
    with context.db.read() as session:
        claim = access.own_claim(session, caller, access.audit(session, caller, audit_id).claim_id)
        row = session.scalar(select(AnswerRow).filter_by(id=query_id, audit_id=audit_id))
    if row is None:
        raise NotFoundError(f"This audit has no query with the id {query_id!r}.")
    pixels = render(claims.load(context, claim.id), Query(row.kind, row.item), view_of(row.view))
    return Response(encode_png(pixels), media_type="image/png")


def cancel_all(context: Ctx, caller: Auditor, audits: Sequence[Audit]) -> None:
    """Cancel the caller's audits. An owner may not cancel a grantee's, which might clear an API."""
    if any(audit.auditor != caller.account for audit in audits):
        raise ForbiddenError("Only the account that asked for an audit may cancel it.")
    which = AuditRow.id.in_([audit.id for audit in audits])
    with context.db.write() as session:
        end_as_cancelled(session, which)
        statuses = set(session.scalars(select(AuditRow.status).where(which)))
    if "cancelled" not in statuses:
        raise ConflictError("This audit has already ended.")


def end_as_cancelled(session: Session, which: ColumnElement[bool], by_whom: str = "") -> None:
    summary = (
        f"This audit was cancelled{by_whom}, so it has no verdict and says nothing about the API. "
        "It still counts as an attempt with its claim at this host."
    )
    end(session, which, "cancelled", {"summary": summary})


def end(
    session: Session,
    which: ColumnElement[bool],
    status: Status,
    result: dict[str, Any],
    **values: Any,
) -> None:
    """Record how these audits ended. An audit that has already ended is left as it is."""
    values = {"finished_at": now(), "sealed_suspect": None, "pace": None, "waiting": None} | values
    rows = update(AuditRow).where(which, UNFINISHED).values(status=status, result=result, **values)
    ended = session.connection().scalars(rows.returning(AuditRow.id)).all()
    session.execute(delete(ExchangeRow).where(ExchangeRow.audit_id.in_(ended)))


def stored_query(context: Ctx, row: AnswerRow) -> StoredQuery:
    label, problem = (
        context.vault.decrypt(sealed).decode() if sealed else None
        for sealed in (row.sealed_label, row.sealed_problem)
    )
    return row.as_reply(StoredQuery, label=label, problem=problem or row.problem)


def view(row: AuditRow) -> Audit:
    fields = {
        "claim": row.claim_id,
        "suspect": row.shown_form,
        "method": row.limits.get("method", "marks"),
        "auditor": row.auditor.name,
        "waiting": None if row.finished_at else _waiting(row),
        "budget": row.limits["budget"],
        "summary": None,
    }
    return row.as_reply(Audit, **fields | (row.result or {}))


def _waiting(row: AuditRow) -> Waiting | None:
    last = Waiting.model_validate(row.waiting) if row.waiting else None
    if last and last.until and last.until > now():
        return last
    if row.status == "running" and row.wakes_at is None:
        return None
    return Waiting(reason="queue", until=None, message="it is in the queue for a worker")
