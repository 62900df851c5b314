from functools import partial
from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response

from wvprompt.errors import InvalidInputError, WvpromptError
from wvprompt.licensing import sheet
from wvprompt.prompting.exporting import Format
from wvprompt.schemas import verifier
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
    UnpublishRequest,
)
from wvprompt.server.http.idempotency import Idempotency
from wvprompt.server.store.paging import PagingQuery
from wvprompt.server.web.forms import OneFile
from wvprompt_developer import licences, live, publishing, receipts
from wvprompt_developer.exports import EXPORTER
from wvprompt_developer.pools import CALLS, EXPORTS
from wvprompt_developer.prompts import StoredPrompt, find_prompt, prompt_view
from wvprompt_developer.routes.common import (
    BINARY,
    Prompt,
    PromptOrDeleted,
    PromptWithCode,
    attachment,
    gives,
)
from wvprompt_developer.routes.waiting import once_made

router = APIRouter(prefix="/prompts/{prompt_id}", tags=["licences"])

ChosenLicensee = Annotated[verifier.Licensee | None, Query(description="Unset: your own account.")]


@router.post("/claim")
@CALLS.runs
def register_claim(prompt: Prompt) -> PromptInfo:
    """Register the claim with your verifier. A job's end or a first licence does this too."""
    with receipts.issuing(prompt) as issuer:
        issuer.import_receipts()
    return prompt_view(prompt.row)


@router.post("/licences")
@CALLS.runs
def issue_licence(prompt: PromptWithCode, body: LicenceRequest) -> LicenceInfo:
    """Have the verifier draw a licence. A repeat gives the same one, with any new URLs added.

    A repeat that would overwrite a term gets 409 with the change, unless you `confirm`.
    """
    request = verifier.LicenceRequest(**dict(body, licensee=body.licensee or prompt.account.name))
    with receipts.issuing(prompt) as issuer:
        licence = issuer.license(request)
    if body.confirm:  # A new expiry reaches the licensee's other versions.
        receipts.refresh_all(prompt.account)
    return licences.licence_view(prompt, licence)


@router.post("/licences/batch")
@CALLS.runs
def issue_licences(
    prompt: PromptWithCode,
    file: OneFile,
    ignore: Annotated[str, Form(description="Headings of columns to leave out, one a line.")] = "",
    keep_existing: Annotated[bool, Form(description="Change no licence that exists.")] = False,
    confirm: Annotated[Confirm, Form()] = False,
) -> Page[LicenceInfo]:
    """License each row of a CSV, whose columns are `licensee`, `urls`, `reference` and `expires`.

    Nothing is drawn unless every row is sound. A row that would overwrite a licence's terms gets
    409 with the change, unless you `confirm`.
    """
    table = sheet.read_table(file.file.read(sheet.MAX_BYTES + 1), ignore.splitlines())
    with receipts.issuing(prompt) as issuer:
        drawn = issuer.license_all(table, keep_existing=keep_existing, confirm=confirm)
    if confirm:
        receipts.refresh_all(prompt.account)
    return Page(items=[licences.licence_view(prompt, licence) for licence in drawn], next=None)


@router.post("/licences/changes")
@CALLS.runs
def change_licence(prompt: PromptOrDeleted, body: LicenceChange) -> ChangedLicence:
    """Revoke, reinstate or renew a licence, or change its URLs or reference. Nothing is erased."""
    return publishing.change_licence(prompt, body)


@router.get("/licences")
def list_licences(
    prompt: PromptOrDeleted,
    paging: PagingQuery,
    licensee: Annotated[verifier.Licensee | None, Query(description="Filter by name.")] = None,
) -> Page[LicenceInfo]:
    return licences.list_licences(prompt, paging, licensee)


@router.post("/reissue")
async def reissue(prompt: PromptWithCode, body: ReissueRequest) -> Reissued:
    """License this prompt to each licensee of its earlier version. It is safe to repeat.

    With `publish`, it waits for the copies that your tasks need.
    """
    if body.previous == prompt.id:
        raise InvalidInputError("A prompt cannot replace itself. Choose its earlier version.")
    previous = partial(find_prompt, prompt.account, body.previous, or_deleted=True)
    reply = await once_made(prompt, lambda new: licences.reissue(new, previous()))
    if body.publish:
        try:
            await once_made(prompt, lambda new: publishing.move_tasks(new, previous(), reply))
        except WvpromptError as error:
            reply.warnings.append(f"Your tasks still serve the earlier version. {error}")
    return reply


@router.post("/copies", status_code=202)
@CALLS.runs
def make_copies(prompt: PromptWithCode, body: CopiesRequest) -> Page[Job]:
    """Start the job of each copy that is not made yet, and do not wait. It is safe to repeat."""
    return Page(items=licences.make_copies(prompt, body.licensees), next=None)


@router.get("/download", response_class=Response, responses=gives(BINARY))
async def download(
    prompt: PromptWithCode, request: Request, licensee: ChosenLicensee = None
) -> Response:
    """The licensee's copy, as a prompt file. No licence gets 404, and one that has ended 409.

    It waits for a copy that is not made yet. Every download gives the same bytes.
    """

    def as_file(prompt: StoredPrompt) -> Response:
        copy, name = licences.licensed_copy(prompt, licensee)
        return attachment(copy.to_bytes(), name, "safetensors")

    return await once_made(prompt, as_file, request)


@router.get("/export", response_class=Response, responses=gives(BINARY))
async def export(
    prompt: PromptWithCode,
    request: Request,
    licensee: ChosenLicensee = None,
    kind: Annotated[Format, Query(alias="format")] = "onnx",
) -> Response:
    """The licensee's copy as one ONNX file, or as a zip of a `peft` adapter or of a whole `model`.

    An account may have four exports under way. A fifth gets 429.
    """
    prompt.context.settings.check_backbone(prompt.facts.backbone)
    find = partial(licences.licensed_copy, licensee=licensee)
    copy, name = await once_made(prompt, find, request)
    data = await EXPORTS.run(prompt.account.id, partial(EXPORTER.export, copy, kind))
    return attachment(data, name, "onnx" if kind == "onnx" else f"{kind}.zip")


@router.post("/publish")
async def publish(prompt: PromptWithCode, body: PublishRequest, once: Idempotency) -> Publication:
    """Send a licensed copy to your provider once it is made, and list the task on that licence.

    Replacing another licensee's copy gets 409 with what would change, unless you `confirm`.
    """
    return await once_made(prompt, partial(publishing.publish, request=body, once=once))


@router.get("/live")
@CALLS.runs
def list_live(prompt: PromptOrDeleted) -> LiveCopies:
    """Your provider's tasks that answer with a copy of this prompt now, and whose copy it is."""
    receipts.refresh(prompt)
    return live.find_live(prompt)


@router.post("/unpublish", status_code=204)
@CALLS.runs
def unpublish(prompt: PromptOrDeleted, body: UnpublishRequest) -> None:
    """Delete a task that serves this prompt, with all its versions, and withdraw its URL."""
    publishing.unpublish(prompt, body.task)
