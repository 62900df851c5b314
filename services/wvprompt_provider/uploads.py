"""Reading request bodies into memory, within the provider's allowance."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from fastapi import HTTPException, Request
from starlette.datastructures import Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from wvprompt.errors import InvalidInputError
from wvprompt_provider.budgets import Allowance
from wvprompt_provider.classifier import MAX_IMAGES

FILE = {"type": "string", "format": "binary"}
_UPLOAD_SECONDS = 300


def body_schema(**parts: object) -> dict[str, object]:
    """The OpenAPI of a body that `files_in` reads, which FastAPI cannot see for itself."""
    form = {"type": "object", "properties": parts}
    content = {
        "application/octet-stream": {"schema": FILE},
        "multipart/form-data": {"schema": form},
    }
    return {"requestBody": {"required": True, "content": content}}


@asynccontextmanager
async def held_body(request: Request, waiting_bytes: Allowance) -> AsyncIterator[bytes]:
    """The body, which counts against the allowance from its first byte to the block's end."""
    waiting_bytes.check()
    with ExitStack() as held:
        chunks = []
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                async for chunk in request.stream():
                    if chunk:
                        held.enter_context(waiting_bytes.holding(len(chunk)))
                        chunks.append(chunk)
        except TimeoutError:
            raise HTTPException(408, f"The upload took over {_UPLOAD_SECONDS} s.") from None
        body = b"".join(chunks)
        chunks.clear()
        yield body


async def files_in(headers: Headers, body: bytes) -> tuple[list[bytes], bool]:
    """The files in a raw or multipart body, and whether the caller sent them as a list."""
    if not headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return [body], False

    async def stream() -> AsyncGenerator[bytes, None]:
        yield body

    parser = MultiPartParser(headers, stream(), max_files=MAX_IMAGES, max_fields=16)
    parser.spool_max_size = len(body)
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise InvalidInputError(f"The multipart body cannot be read: {error.message}") from error
    files = []
    for name, part in form.multi_items():
        if name in ("file", "files"):
            if not isinstance(part, UploadFile):
                raise InvalidInputError(f"`{name}` holds text, not a file. With curl: {name}=@PATH")
            files.append(await part.read())
    await form.close()
    if not files:
        raise InvalidInputError("The form has no part named `file` or `files`.")
    return files, len(files) > 1 or "files" in form
