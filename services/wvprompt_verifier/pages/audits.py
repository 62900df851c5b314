"""The list of audits, and the pages of one audit and of one task audit."""

import hashlib
from contextlib import suppress

from fastapi import APIRouter, Request, Response

from wvprompt.errors import NotFoundError
from wvprompt.evidence import pack, report
from wvprompt.evidence.certificate import check
from wvprompt.server.http.access import Developer
from wvprompt.server.store.paging import PagingQuery
from wvprompt.server.web.rendering import go_to, render
from wvprompt_verifier import audits, claims, handouts, task_audits
from wvprompt_verifier.context import Auditor, Ctx, signer

router = APIRouter()
router.get("/ui/audits/{audit_id}/certificate")(handouts.get_certificate)
router.get("/ui/audits/{audit_id}/evidence")(handouts.get_evidence)
router.get("/ui/audits/{audit_id}/queries/{query_id}/image")(audits.get_query_image)


@router.get("/ui/audits")
def list_audits(
    request: Request, context: Ctx, caller: Auditor, paging: PagingQuery, claim: str | None = None
) -> Response:
    only = claims.get(context, caller, claim) if claim else None
    listed = audits.list_audits(context, caller, paging, claim or None)
    return render(request, "audits.html", audits=listed, claim=only)


@router.get("/ui/audits/{audit_id}")
def show_audit(audit_id: str, request: Request, context: Ctx, caller: Auditor) -> Response:
    audit = audits.get(context, caller, audit_id)
    if audit.status != "done":
        return render(request, "progress.html", audit=audit)
    certificate = handouts.certificate(context, caller, audit_id)
    checked = check(certificate, signer(context).public_key)
    if checked.warning:  # Only the transcript can settle whether the warning applies.
        checked = pack.check(handouts.evidence(context, caller, audit_id))
    words, sha256 = report.template(), hashlib.sha256(certificate).hexdigest()
    return render(request, "report.html", audit=audit, checked=checked, words=words, sha256=sha256)


@router.get("/ui/report.js")
def get_script() -> Response:
    """The script with which the browser fills in a report from its certificate's findings."""
    return Response(report.script(), media_type="text/javascript")


@router.get("/ui/audits/{audit_id}/queries")
def list_queries(
    audit_id: str, request: Request, context: Ctx, caller: Developer, paging: PagingQuery
) -> Response:
    queries = audits.list_queries(context, caller, audit_id, paging)
    return render(request, "queries.html", audit_id=audit_id, queries=queries)


@router.post("/ui/audits/{audit_id}/cancel")
def cancel_audit(audit_id: str, context: Ctx, caller: Auditor) -> Response:
    return go_to(f"/ui/audits/{audits.cancel(context, caller, audit_id).id}")


@router.get("/ui/task-audits/{whole_id}")
def show_task_audit(whole_id: str, request: Request, context: Ctx, caller: Auditor) -> Response:
    whole = task_audits.get(context, caller, whole_id)
    used = {}
    for audit in whole.audits:
        with suppress(NotFoundError):  # A grantee keeps its audits after the grant is revoked.
            used[audit.claim] = claims.get(context, caller, audit.claim)
    return render(request, "task_audit.html", whole=whole, claims=used)


@router.post("/ui/task-audits/{whole_id}/cancel")
def cancel_task_audit(whole_id: str, context: Ctx, caller: Auditor) -> Response:
    return go_to(f"/ui/task-audits/{task_audits.cancel(context, caller, whole_id).id}")
