from functools import partial
from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response

from wvprompt.errors import WvpromptError
from wvprompt.prompting.exporting import Format
from wvprompt.schemas.common import Confirm, Page
from wvprompt.schemas.developer import (
    ChangedLicence,
    CopiesRequest,
    Job,
    LicenceChange,
    LicenceInfo,
    LicenceRequest,
    LiveCopies,
    PromptInfo,
    Publication,
    PublishRequest,
    Reissued,
    ReissueRequest,
    TableOptions,
    UnpublishRequest,
)
from wvprompt.schemas.verifier import Licensee
from wvprompt.server.http.access import Developer
from wvprompt.server.http.idempotency import Idempotency
from wvprompt.server.store.paging import PagingQuery
from wvprompt.server.web.forms import OneFile
from wvprompt_developer import licences, publishing, renewals
from wvprompt_developer.exports import EXPORTER
from wvprompt_developer.prompts import Download
from wvprompt_developer.routes.common import BINARY, Ctx, attachment, gives
from wvprompt_developer.routes.waiting import once_made
from wvprompt_developer.sharing import CALLS, EXPORTS

router = APIRouter(prefix="/prompts/{prompt_id}", tags=["licences"])

Whose = Annotated[Licensee | None, Query(description="Unset: your own account.")]


@router.post("/claim")
@CALLS.runs
def register_claim(prompt_id: str, context: Ctx, caller: Developer) -> PromptInfo:
    """Register the claim with your verifier. A job's end or a first licence does this too."""
    return licences.register_claim(context, caller, prompt_id)


@router.post("/licences")
@CALLS.runs
def issue_licence(
    prompt_id: str, body: LicenceRequest, context: Ctx, caller: Developer
) -> LicenceInfo:
    """Have the verifier draw a licence. A repeat gives the same one, with any new URLs added.

    A repeat that would overwrite a term gets 409 with the change, unless you `confirm`.
    """
    return licences.issue_licence(context, caller, prompt_id, body)


@router.post("/licences/batch")
@CALLS.runs
def issue_licences(
    prompt_id: str,
    file: OneFile,
    context: Ctx,
    caller: Developer,
    ignore: Annotated[str, Form(description="Headings of columns to leave out, one a line.")] = "",
    keep_existing: Annotated[bool, Form(description="Change no licence that exists.")] = False,
    confirm: Annotated[Confirm, Form()] = False,
) -> Page[LicenceInfo]:
    """License each row of a CSV, whose columns are `licensee`, `urls`, `reference` and `expires`.

    Nothing is drawn unless every row is sound. A row that would overwrite a licence's terms gets
    409 with the change, unless you `confirm`.
    """
    options = TableOptions(ignore=ignore, keep_existing=keep_existing, confirm=confirm)
    return licences.issue_licences(context, caller, prompt_id, file.file, options)


@router.post("/licences/changes")
@CALLS.runs
def change_licence(
    prompt_id: str, body: LicenceChange, context: Ctx, caller: Developer
) -> ChangedLicence:
    """Revoke, reinstate or renew a licence, or change its URLs or reference. Nothing is erased."""
    return renewals.change_licence(context, caller, prompt_id, body)


@router.get("/licences")
def list_licences(
    prompt_id: str,
    context: Ctx,
    caller: Developer,
    paging: PagingQuery,
    licensee: Annotated[Licensee | None, Query(description="Only this one's.")] = None,
) -> Page[LicenceInfo]:
    return licences.list_licences(context, caller, prompt_id, paging, licensee)


@router.post("/reissue")
async def reissue(
    prompt_id: str, body: ReissueRequest, context: Ctx, caller: Developer
) -> Reissued:
    """License this prompt to each licensee of its earlier version. It is safe to repeat.

    With `publish`, it waits for the copies that your tasks need.
    """
    reply = await CALLS.run(
        caller.account_id, partial(renewals.reissue, context, caller, prompt_id, body)
    )
    if body.publish:
        move = partial(renewals.move_tasks, context, caller, prompt_id, body.previous, reply)
        try:
            await once_made(context, caller, move)
        except WvpromptError as error:
            reply.warnings.append(f"Your tasks still serve the earlier version. {error}")
    return reply


@router.post("/copies", status_code=202)
@CALLS.runs
def make_copies(prompt_id: str, body: CopiesRequest, context: Ctx, caller: Developer) -> Page[Job]:
    """Start the job of each copy that is not made yet, and do not wait. It is safe to repeat."""
    return licences.make_copies(context, caller, prompt_id, body.licensees)


@router.get("/download", response_class=Response, responses=gives(BINARY))
async def download(
    prompt_id: str, request: Request, context: Ctx, caller: Developer, licensee: Whose = None
) -> Response:
    """The licensee's copy, as a prompt file. No licence gets 404, and one that has ended 409.

    It waits for a copy that is not made yet. Every download gives the same bytes.
    """
    find = partial(licences.licensed_copy, context, caller, prompt_id, licensee)
    return attachment(await once_made(context, caller, find, request))


@router.get("/export", response_class=Response, responses=gives(BINARY))
async def export(
    prompt_id: str,
    request: Request,
    context: Ctx,
    caller: Developer,
    licensee: Whose = None,
    kind: Annotated[Format, Query(alias="format")] = "onnx",
) -> Response:
    """The same copy as one ONNX file, or as a zip of a `peft` adapter or of a whole `model`.

    While four of yours wait, it gets 429.
    """
    find = partial(licences.copy_to_export, context, caller, prompt_id, licensee)
    copy, name = await once_made(context, caller, find, request)
    data = await EXPORTS.run(caller.account_id, partial(EXPORTER.export, copy, kind))
    return attachment(Download(data, name, "onnx" if kind == "onnx" else f"{kind}.zip"))


@router.post("/publish")
async def publish(
    prompt_id: str, body: PublishRequest, context: Ctx, caller: Developer, once: Idempotency
) -> Publication:
    """Send a licensed copy to your provider once it is made, and list the task on that licence.

    Replacing another licensee's copy gets 409 with what would change, unless you `confirm`.
    """
    work = partial(publishing.publish, context, caller, prompt_id, body, once)
    return await once_made(context, caller, work)


@router.get("/live")
@CALLS.runs
def list_live(prompt_id: str, context: Ctx, caller: Developer) -> LiveCopies:
    """Your provider's tasks that answer with a copy of this prompt now, and whose copy it is."""
    return publishing.list_live(context, caller, prompt_id)


@router.post("/unpublish", status_code=204)
@CALLS.runs
def unpublish(prompt_id: str, body: UnpublishRequest, context: Ctx, caller: Developer) -> None:
    """Delete a task that serves this prompt, with all its versions, and withdraw its URL."""
    publishing.unpublish(context, caller, prompt_id, body.task)
