"""An owner's review of all their licences, after a restore."""

from fastapi import APIRouter, Request, Response

from wvprompt.schemas.verifier import RecordConfirmation
from wvprompt.server.http.access import Developer
from wvprompt.server.web.forms import Fields
from wvprompt.server.web.rendering import go_to, render
from wvprompt_verifier import licences, recovery
from wvprompt_verifier.context import Ctx

router = APIRouter(prefix="/ui/record")


@router.get("")
def show_record(request: Request, context: Ctx, caller: Developer) -> Response:
    # The revision is read first, so a change in between makes the confirmation fail.
    record = recovery.get(context, caller)
    return render(request, "record.html", record=record, held=licences.by_claim(context, caller))


@router.post("")
def confirm_record(fields: Fields, context: Ctx, caller: Developer) -> Response:
    recovery.confirm(context, caller, RecordConfirmation(revision=fields.get("revision")))
    return go_to(router.prefix)
