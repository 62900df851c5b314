from typing import Any

from fastapi import APIRouter, Request, Response

from wvprompt.audit.protocols import ADAPTERS
from wvprompt.audit.suspect import Suspect, parse_headers
from wvprompt.schemas.verifier import Limits, VerifyRequest
from wvprompt.server.http.access import Developer
from wvprompt.server.http.idempotency import Idempotency
from wvprompt.server.store.paging import PagingQuery
from wvprompt.server.web.forms import Fields, lines, parse
from wvprompt.server.web.rendering import go_to, render
from wvprompt_verifier import audits, claims
from wvprompt_verifier.pages.report import report_of
from wvprompt_verifier.routes import Auditor, Ctx
from wvprompt_verifier.routes.audits import get_certificate, get_query_image

router = APIRouter()
router.get("/ui/audits/{audit_id}/certificate")(get_certificate)
router.get("/ui/audits/{audit_id}/queries/{query_id}/image")(get_query_image)


@router.get("/")
def new_audit(request: Request, context: Ctx, caller: Auditor, paging: PagingQuery) -> Response:
    mine = claims.list_claims(context, caller, paging)
    kinds = sorted(ADAPTERS.values(), key=lambda kind: kind.name != "wvprompt")
    protocols = [(kind.name, kind.title) for kind in kinds]
    return render(request, "new_audit.html", claims=mine, limits=Limits(), protocols=protocols)


@router.post("/ui/audits")
def start_audit(fields: Fields, context: Ctx, caller: Auditor, once: Idempotency) -> Response:
    suspect: dict[str, Any] = {
        name: fields.pop(name) for name in Suspect.model_fields if name in fields
    }
    if suspect.get("label") == ".":  # The API's empty path, which a form cannot tell from none.
        suspect["label"] = ""
    suspect["headers"] = parse_headers(lines(suspect.get("headers", "")))
    if fields.pop("show_url", None) or "secret_parts" in suspect:
        suspect["secret_parts"] = lines(suspect.get("secret_parts", ""))
    body = parse(VerifyRequest, {**fields, "suspect": suspect})
    audit = audits.start(context, caller, body, once.id_for(audits.fingerprint(context, body)))
    return go_to(f"/ui/audits/{audit.id}")


@router.get("/ui/audits")
def list_audits(request: Request, context: Ctx, caller: Auditor, paging: PagingQuery) -> Response:
    return render(request, "audits.html", audits=audits.list_audits(context, caller, paging))


@router.get("/ui/audits/{audit_id}")
def show_audit(audit_id: str, request: Request, context: Ctx, caller: Auditor) -> Response:
    audit = audits.get(context, caller, audit_id)
    if audit.status != "done":
        return render(request, "progress.html", audit=audit)
    certificate = audits.certificate(context, caller, audit_id)
    return render(request, "report.html", audit=audit, report=report_of(context, certificate))


@router.get("/ui/audits/{audit_id}/queries")
def list_queries(
    audit_id: str, request: Request, context: Ctx, caller: Developer, paging: PagingQuery
) -> Response:
    queries = audits.list_queries(context, caller, audit_id, paging)
    return render(request, "queries.html", audit_id=audit_id, queries=queries)
