"""Claims, with their licences and grants."""

from typing import Annotated

from fastapi import APIRouter, Path, Request, Response

from wvprompt.claims.claim import MAX_LICENCE_CAP
from wvprompt.schemas.common import Role
from wvprompt.schemas.verifier import GrantRequest, LicenceChange, NameRequest
from wvprompt.server.http.access import Developer
from wvprompt.server.store.paging import Paging, PagingQuery
from wvprompt.server.web.forms import Fields, lines, parse
from wvprompt.server.web.licence_form import parse_change
from wvprompt.server.web.rendering import go_to, render
from wvprompt_verifier import claims, grants, licences
from wvprompt_verifier.context import Auditor, Ctx

router = APIRouter(prefix="/ui/claims")
Serial = Annotated[int, Path(ge=1, le=MAX_LICENCE_CAP)]


@router.get("")
def list_claims(request: Request, context: Ctx, caller: Auditor, paging: PagingQuery) -> Response:
    return render(request, "claims.html", claims=claims.list_claims(context, caller, paging))


@router.get("/{claim_id}")
def show_claim(
    claim_id: str, request: Request, context: Ctx, caller: Auditor, paging: PagingQuery
) -> Response:
    claim = claims.get(context, caller, claim_id)
    is_owner = claim.owner == caller.account and Role.DEVELOPER in caller.roles
    return render(
        request,
        "claim.html",
        claim=claim,
        versions=claims.neighbours(context, caller, claim),
        licences=licences.list_licences(context, caller, claim_id, paging) if is_owner else None,
        grants=grants.list_grants(context, caller, claim_id, Paging(limit=1000)).items,
    )


@router.post("/{claim_id}/name")
def name_claim(claim_id: str, fields: Fields, context: Ctx, caller: Developer) -> Response:
    claim = claims.name_claim(context, caller, claim_id, parse(NameRequest, fields))
    return go_to(f"{router.prefix}/{claim.id}")


@router.get("/{claim_id}/licences/{serial}")
def show_licence(
    claim_id: str, serial: Serial, request: Request, context: Ctx, caller: Developer
) -> Response:
    licence = licences.get(context, caller, claim_id, serial)
    claim = claims.get(context, caller, claim_id)
    return render(request, "licence.html", claim=claim, licence=licence)


@router.post("/{claim_id}/licences/{serial}")
def change_licence(
    claim_id: str, serial: Serial, fields: Fields, context: Ctx, caller: Developer
) -> Response:
    licence = licences.get(context, caller, claim_id, serial)
    change = parse_change(LicenceChange, fields | {"licensee": licence.licensee})
    licences.change(context, caller, claim_id, change)
    return go_to(f"{router.prefix}/{licence.claim}/licences/{serial}")


@router.post("/{claim_id}/grants")
def grant(claim_id: str, fields: Fields, context: Ctx, caller: Developer) -> Response:
    asked = {"auditor": fields.get("auditor"), "urls": lines(fields.get("urls", ""))}
    body = parse(GrantRequest, asked)
    if "confirm" not in fields:
        grants.require_no_loss(context, caller, claim_id, body)
    return go_to(f"{router.prefix}/{grants.grant(context, caller, claim_id, body).claim}")


@router.post("/{claim_id}/grants/{grant_id}/delete")
def revoke_grant(claim_id: str, grant_id: str, context: Ctx, caller: Developer) -> Response:
    grants.revoke_grant(context, caller, claim_id, grant_id)
    return go_to(f"{router.prefix}/{claim_id}")
