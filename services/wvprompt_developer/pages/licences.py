"""A prompt's licences: issuing, changing, copying and publishing them."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from wvprompt.errors import InvalidInputError
from wvprompt.schemas.developer import (
    CopiesRequest,
    LicenceChange,
    LicenceRequest,
    PublishRequest,
    ReissueRequest,
    UnpublishRequest,
)
from wvprompt.schemas.verifier import Licensee
from wvprompt.server.http.idempotency import Idempotency
from wvprompt.server.http.threads import in_thread
from wvprompt.server.store.paging import Paging
from wvprompt.server.web.forms import Fields, OneFile, lines, parse
from wvprompt.server.web.licence_form import parse_change
from wvprompt.server.web.rendering import go_to, render
from wvprompt_developer import publishing
from wvprompt_developer.licences import licence_of, licence_view
from wvprompt_developer.pages.prompts import all_prompts, live_copies, prompt_page
from wvprompt_developer.pools import CALLS
from wvprompt_developer.prompts import find_prompt, prompt_view
from wvprompt_developer.receipts import known_licences, other_versions
from wvprompt_developer.routes import licences as api
from wvprompt_developer.routes.common import PromptOrDeleted, PromptWithCode
from wvprompt_developer.routes.waiting import once_made

router = APIRouter(prefix="/ui/prompts/{prompt_id}")
# POST, so that no link from another site can issue a licence.
router.post("/download")(api.download)
router.post("/export")(api.export)


@router.post("/licences")
async def issue_licence(prompt: PromptWithCode, fields: Fields) -> Response:
    body = parse(LicenceRequest, {**_named(fields), "urls": lines(fields.get("urls", ""))})
    known = await CALLS.run(prompt.account.id, partial(known_licences, prompt))
    licence = await api.issue_licence(prompt, body)
    if (before := known.get(licence.licensee)) and before.claim == licence.claim:
        return go_to(f"/ui/prompts/{prompt.id}/licence", licensee=licence.licensee, done="existing")
    return go_to(f"/ui/prompts/{prompt.id}", done="licensed" if licence.ready else "unmade")


@router.post("/licences/batch")
async def issue_licences(
    prompt: PromptWithCode,
    file: OneFile,
    ignore: Annotated[str, Form()] = "",
    keep_existing: Annotated[bool, Form()] = False,
    confirm: Annotated[bool, Form()] = False,
) -> Response:
    await api.issue_licences(prompt, file, ignore, keep_existing, confirm)
    return go_to(f"/ui/prompts/{prompt.id}", done="table-kept" if keep_existing else "table")


@router.get("/licence")
def show_licence(prompt: PromptOrDeleted, licensee: Licensee, request: Request) -> Response:
    licence = licence_view(prompt, licence_of(known_licences(prompt), licensee))
    (live, unknown), versions = live_copies(prompt, licensee), other_versions(prompt)
    tasks = [copy.task for copy in live.items]
    for version in [] if unknown else versions:
        tasks += [copy.task for copy in live_copies(version, licensee)[0].items]
    held = all_prompts(prompt.account, licensee)
    return render(
        request,
        "licence.html",
        prompt=prompt_view(prompt.row),
        licence=licence,
        live=live,
        live_unknown=unknown,
        versions=[version.id for version in versions],
        tasks=tasks,
        others=[each for each in held if each.licensed and each.id != prompt.id],
    )


@router.post("/licences/changes")
async def change_licence(prompt: PromptOrDeleted, fields: Fields) -> Response:
    changed = await api.change_licence(prompt, parse_change(LicenceChange, fields))
    done = "exposed" if changed.warnings else "taken-down" if changed.taken_down else "changed"
    return go_to(f"/ui/prompts/{prompt.id}/licence", licensee=changed.licensee, done=done)


@router.post("/copies")
async def make_copies(prompt: PromptWithCode, fields: Fields) -> Response:
    body = parse(CopiesRequest, {"licensees": [fields["licensee"]]} if "licensee" in fields else {})
    jobs = (await api.make_copies(prompt, body)).items
    if body.licensees and not jobs:
        return go_to(f"/ui/prompts/{prompt.id}/licence", licensee=body.licensees[0])
    return go_to(f"/ui/jobs/{jobs[0].id}" if len(jobs) == 1 else "/ui/jobs")


@router.post("/reissue")
async def reissue(prompt: PromptWithCode, request: Request, fields: Fields) -> Response:
    done = await api.reissue(prompt, parse(ReissueRequest, fields))
    reissued = await in_thread(find_prompt, prompt.account, prompt.id)
    return await in_thread(prompt_page, request, reissued, Paging(), done)


@router.post("/publish")
async def publish(prompt: PromptWithCode, fields: Fields, once: Idempotency) -> Response:
    audience, accounts = fields.pop("audience", None), lines(fields.pop("accounts", ""))
    if accounts and audience == "all":
        raise InvalidInputError("Open it to every account, or name some, but not both.")
    sharing = {"private": audience != "all", "accounts": accounts} if audience or accounts else None
    body = parse(PublishRequest, {**_named(fields), "sharing": sharing})
    await once_made(prompt, partial(publishing.publish, request=body, once=once, ask_if_new=True))
    return go_to(f"/ui/prompts/{prompt.id}", done="published")


@router.post("/unpublish")
async def unpublish(prompt: PromptOrDeleted, fields: Fields) -> Response:
    await api.unpublish(prompt, parse(UnpublishRequest, fields))
    return go_to(f"/ui/prompts/{prompt.id}", done="unpublished")


def _named(fields: dict[str, str]) -> dict[str, str]:
    """Require a licensee. The API defaults to your account, but on a form a blank is a slip."""
    if "licensee" not in fields:
        raise InvalidInputError("Check the licensee field: it is needed.")
    return fields
