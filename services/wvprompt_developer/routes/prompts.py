from fastapi import APIRouter, Response

from wvprompt.schemas.common import Page
from wvprompt.schemas.developer import AttackRequest, Job, PromptInfo
from wvprompt.server.http.idempotency import Idempotency
from wvprompt.server.store.paging import PagingQuery
from wvprompt.server.web.forms import OneFile
from wvprompt_developer import attacks, live, prompts, receipts
from wvprompt_developer.pools import PROMPT_CHECKS
from wvprompt_developer.routes.common import (
    BINARY,
    Me,
    Prompt,
    UploadName,
    attachment,
    gives,
    name_of,
)
from wvprompt_developer.tables import PromptRow

router = APIRouter(prefix="/prompts", tags=["prompts"])


@router.post("", status_code=201)
@PROMPT_CHECKS.runs
def add_prompt(
    file: OneFile, account: Me, once: Idempotency, name: UploadName = None
) -> PromptInfo:
    """Upload an owner's bundle, or a prompt file that a job can then give a licence code."""
    return prompts.add_prompt(account, name or name_of(file), file.file.read(), once)


@router.get("")
def list_prompts(account: Me, paging: PagingQuery, deleted: bool = False) -> Page[PromptInfo]:
    """List your prompts or, with `deleted`, the deleted ones that still have licences."""
    chosen = PromptRow.deleted_at.is_not(None) if deleted else PromptRow.deleted_at.is_(None)
    return account.page(PromptRow, paging, prompts.prompt_view, chosen)


@router.get("/{prompt_id}")
def get_prompt(prompt: Prompt) -> PromptInfo:
    return prompts.prompt_view(prompt.row)


@router.delete("/{prompt_id}", status_code=204)
def delete_prompt(prompt: Prompt) -> None:
    """Erase the prompt's bundle, so that no licensee's copy can be made or downloaded again.

    Its tasks go on serving. Its claim and licences stay, and can still be changed under its id.
    """
    receipts.refresh(prompt)
    live.remember_digests(prompt)
    prompts.delete_prompt(prompt)


@router.get("/{prompt_id}/picture", response_class=Response, responses=gives("image/png"))
def get_picture(prompt_id: str, account: Me) -> Response:
    with account.context.db.read() as session:
        sealed = account.find(session, PromptRow, prompt_id).sealed_picture
    return Response(account.context.vault.decrypt(sealed), media_type="image/png")


@router.get("/{prompt_id}/bundle", response_class=Response, responses=gives(BINARY))
def get_bundle(prompt: Prompt) -> Response:
    """The bundle, with the unmarked prompt and the owner's secrets. Never share it."""
    prompt.require_bundle()
    return attachment(prompt.read(), [prompt.row.name], "bundle")


@router.post("/{prompt_id}/attacks", status_code=202)
def start_attacks(prompt: Prompt, body: AttackRequest, once: Idempotency) -> Job:
    """Start a job that attacks a rehearsal copy. Its `table` gains a row for each attack."""
    return attacks.start_attacks(prompt, once.id_for(body.model_dump_json()), body)
