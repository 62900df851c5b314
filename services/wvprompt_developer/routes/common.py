"""The routes' shared dependencies, and helpers for uploaded and downloaded files."""

import re
from functools import partial
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import Depends, Form, Request, Response, UploadFile

from wvprompt.files import file_name
from wvprompt.prompting.datasets import archive_name
from wvprompt.schemas.common import Name
from wvprompt.server.http.access import Developer
from wvprompt.server.http.threads import in_thread
from wvprompt_developer.account import Account
from wvprompt_developer.prompts import StoredPrompt, find_prompt

BINARY = "application/octet-stream"

UploadName = Annotated[Name | None, Form(description="Unset: the file's own name.")]


async def _account(request: Request, caller: Developer) -> Account:
    return Account(request.app.state.context, caller.account_id)


Me = Annotated[Account, Depends(_account)]


async def _prompt(prompt_id: str, account: Me) -> StoredPrompt:
    return await in_thread(find_prompt, account, prompt_id)


async def _prompt_or_deleted(prompt_id: str, account: Me) -> StoredPrompt:
    return await in_thread(partial(find_prompt, account, prompt_id, or_deleted=True))


Prompt = Annotated[StoredPrompt, Depends(_prompt)]
PromptOrDeleted = Annotated[StoredPrompt, Depends(_prompt_or_deleted)]


async def _prompt_with_code(prompt: Prompt) -> StoredPrompt:
    prompt.require_code()
    return prompt


PromptWithCode = Annotated[StoredPrompt, Depends(_prompt_with_code)]


def name_of(file: UploadFile) -> str:
    stem = archive_name(file.filename or "")
    return "".join(filter(str.isprintable, stem)).strip()[:200] or "unnamed"


def gives(media_type: str) -> dict[int | str, dict[str, Any]]:
    """The OpenAPI `responses` of a route that answers with a file."""
    return {200: {"content": {media_type: {}}}}


def attachment(data: bytes, parts: list[str], suffix: str) -> Response:
    name = file_name(parts, suffix)
    plain = re.sub(r"[^ -~]", "_", name)  # curl ignores `filename*`.
    headers = {
        "Content-Disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name)}",
        "Cache-Control": "no-store",
    }
    return Response(data, media_type=BINARY, headers=headers)
