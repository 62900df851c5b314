"""The form that starts an audit or a schedule, with its preview and its count of queries."""

from contextlib import suppress
from typing import Any, get_args

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from wvprompt.audit.protocols import ADAPTERS
from wvprompt.audit.protocols.endpoint import ContentType, Datatype, Encoding, Reading
from wvprompt.audit.suspect import Suspect, parse_headers
from wvprompt.errors import InvalidInputError, NotFoundError
from wvprompt.schemas.schedules import ScheduleRequest
from wvprompt.schemas.verifier import EstimateRequest, Limits, PreviewRequest, VerifyRequest
from wvprompt.server.http.idempotency import Idempotency
from wvprompt.server.store.paging import Paging, PagingQuery
from wvprompt.server.web.forms import Fields, Model, lines, parse
from wvprompt.server.web.rendering import go_to, render
from wvprompt_verifier import claims, estimates, grants, previews, schedules, starting
from wvprompt_verifier.context import Auditor, Ctx

router = APIRouter()

_CHOICES = {
    name: [(value, value.replace("_", " ")) for value in get_args(kind)]
    for name, kind in [
        ("encoding", Encoding),
        ("content_type", ContentType),
        ("reading", Reading),
        ("datatype", Datatype),
    ]
}


@router.get("/")
def new_audit(request: Request, context: Ctx, caller: Auditor, paging: PagingQuery) -> Response:
    listed, costs, approved = claims.list_claims(context, caller, paging), {}, {}
    for claim in listed.items:
        with suppress(NotFoundError):  # Its file is lost.
            costs[claim.id] = estimates.estimate(context, caller, EstimateRequest(claim=claim.id))
        if claim.owner != caller.account:
            own = grants.list_grants(context, caller, claim.id, Paging()).items
            approved[claim.id] = [url for grant in own for url in grant.urls]
    kinds = sorted(ADAPTERS.values(), key=lambda kind: kind.name != "wvprompt")
    return render(
        request,
        "new_audit.html",
        claims=listed,
        costs=costs,
        approved=approved,
        limits=Limits(),
        choices=_CHOICES,
        protocols=[(kind.name, kind.title) for kind in kinds],
    )


@router.post("/ui/estimate")
def estimate(fields: Fields, request: Request, context: Ctx, caller: Auditor) -> Response:
    found = estimates.estimate(context, caller, _read(EstimateRequest, fields))
    return render(request, "trial.html", estimate=found, preview=None)


@router.post("/ui/shown")
def show_request(fields: Fields, caller: Auditor) -> Response:
    """Shows the request as a report would, while the user types. Nothing is stored or sent."""
    return PlainTextResponse(_read(PreviewRequest, fields).suspect.form().in_words())


@router.post("/ui/preview")
def preview(fields: Fields, request: Request, context: Ctx, caller: Auditor) -> Response:
    found = previews.send(context, caller, _read(PreviewRequest, fields))
    return render(request, "trial.html", estimate=None, preview=found)


@router.post("/ui/audits")
def start_audit(fields: Fields, context: Ctx, caller: Auditor, once: Idempotency) -> Response:
    if "every" in fields:
        schedule = schedules.add(context, caller, _read(ScheduleRequest, fields), once)
        return go_to(f"/ui/schedules/{schedule.id}")
    if "webhook" in fields:
        raise InvalidInputError("A webhook goes with an audit that repeats. Choose how often.")
    all_claims = "all_claims" in fields
    new_id = starting.start(context, caller, _read(VerifyRequest, fields), once, all_claims)
    return go_to(f"/ui/task-audits/{new_id}" if all_claims else f"/ui/audits/{new_id}")


def _read(model: type[Model], fields: dict[str, str]) -> Model:
    """Build a request from those of the form's fields that `model` has."""
    values: dict[str, Any] = {name: fields[name] for name in model.model_fields if name in fields}
    suspect: dict[str, Any] = {
        name: fields[name] for name in Suspect.model_fields if name in fields
    }
    if suspect.get("label") == ".":  # Means the empty path: a blank field would mean unset.
        suspect["label"] = ""
    suspect["headers"] = parse_headers(lines(suspect.get("headers", "")))
    if "show_url" in fields or "secret_parts" in suspect:
        suspect["secret_parts"] = lines(suspect.get("secret_parts", ""))
    if "url" in suspect or model is not EstimateRequest:
        values["suspect"] = suspect
    try:
        return parse(model, values)
    except InvalidInputError as error:
        # The form has no `suspect` field: its whole second step describes the suspect.
        message = str(error).replace("the suspect field", "how the suspect is described")
        raise InvalidInputError(message) from None
