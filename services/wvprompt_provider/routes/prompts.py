"""`/prompts`: developers publish and manage versions. No route gives a prompt's file back."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from wvprompt.errors import InvalidInputError
from wvprompt.schemas.common import Page
from wvprompt.schemas.provider import PromptVersion, Publishing, PublishingCheck, TaskName
from wvprompt.server.http.access import AnyCaller, Developer
from wvprompt.server.http.idempotency import Idempotency
from wvprompt.server.http.threads import in_thread
from wvprompt.server.store.paging import PagingQuery
from wvprompt_provider.parts import Provider
from wvprompt_provider.uploads import body_schema, held_upload

router = APIRouter(tags=["prompts"])


@router.post("/prompts", status_code=201, openapi_extra=body_schema())
async def publish(
    query: Annotated[Publishing, Query()],
    request: Request,
    provider: Provider,
    caller: Developer,
    once: Idempotency,
) -> PromptVersion:
    """Create a task from a prompt file, or give one of yours a new version, which takes over.

    Uploading the file that is already served makes no new version.
    """
    async with held_upload(request, caller, provider.waiting_bytes) as upload:
        if len(upload.files) != 1:
            raise InvalidInputError(f"Send one prompt file. This request has {len(upload.files)}.")
        return await in_thread(provider.tasks.publish, caller, query, upload.files[0], once.id_for)


@router.post("/publishing-checks", status_code=204)
def check_publishing(body: PublishingCheck, provider: Provider, caller: Developer) -> None:
    """Ask whether a version would be accepted, before its licence is drawn. Nothing is stored."""
    provider.tasks.check(caller, body)


@router.get("/prompts")
def list_prompts(
    provider: Provider, caller: Developer, paging: PagingQuery, task: TaskName | None = None
) -> Page[PromptVersion]:
    """Your prompts, newest first."""
    return provider.tasks.prompts(caller, task, paging)


@router.get("/prompts/{prompt_id}")
def get_prompt(prompt_id: str, provider: Provider, caller: Developer) -> PromptVersion:
    return provider.tasks.prompt(caller, prompt_id)


@router.post("/prompts/{prompt_id}/activate")
def activate(prompt_id: str, provider: Provider, caller: Developer) -> PromptVersion:
    """Make this version the one that its task serves. This is how to roll back."""
    return provider.tasks.activate(caller, prompt_id)


@router.delete("/prompts/{prompt_id}", status_code=204)
def delete_prompt(prompt_id: str, provider: Provider, caller: Developer) -> None:
    """Delete a version. If it was active, the newest one that has ever been active takes over."""
    provider.tasks.delete_prompt(caller, prompt_id)


@router.get("/backbones")
def list_backbones(provider: Provider, _: AnyCaller) -> list[str]:
    """The backbones that this provider's operator allows."""
    return provider.loader.allowed
