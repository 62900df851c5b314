from typing import Annotated, Any

from fastapi import Depends, Form, UploadFile

from wvprompt.prompting.datasets import archive_name
from wvprompt.schemas.common import Name
from wvprompt.server.http.access import context_of
from wvprompt.server.store.context import Context
from wvprompt_developer.settings import Settings

BINARY = "application/octet-stream"

Ctx = Annotated[Context[Settings], Depends(context_of)]
UploadName = Annotated[Name | None, Form(description="Unset: the file's own name.")]


def name_of(file: UploadFile) -> str:
    stem = archive_name(file.filename or "")
    return "".join(filter(str.isprintable, stem)).strip()[:200] or "unnamed"


def gives(media_type: str) -> dict[int | str, dict[str, Any]]:
    """The OpenAPI `responses` of a route that answers with a file."""
    return {200: {"content": {media_type: {}}}}
