"""Reading request bodies into memory, within the provider's allowance."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass

from fastapi import HTTPException, Request
from starlette.datastructures import Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from wvprompt.errors import InvalidInputError
from wvprompt.server.web import forms
from wvprompt_provider.budgets import Allowance
from wvprompt_provider.classifier import MAX_IMAGES

FILE = {"type": "string", "format": "binary"}
_UPLOAD_SECONDS = 300


@dataclass(frozen=True)
class Upload:
    files: list[bytes]
    names: list[str]
    # Whether the caller expects a list in reply.
    several: bool


class _Parser(MultiPartParser):
    """Its parent takes a body that was cut short, and leaves out the parts that are missing."""

    whole = False

    def on_end(self) -> None:
        self.whole = True


def body_schema(**parts: object) -> dict[str, object]:
    """The OpenAPI of a body that `held_upload` reads, which FastAPI cannot see for itself."""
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


@asynccontextmanager
async def held_upload(request: Request, waiting_bytes: Allowance) -> AsyncIterator[Upload]:
    """The raw body, or every file of a multipart one, whatever its part is named."""
    multipart = request.headers.get("content-type", "").lower().startswith("multipart/form-data")
    async with held_body(request, waiting_bytes) as body:
        yield await _parts(request.headers, body) if multipart else Upload([body], [""], False)


async def _parts(headers: Headers, body: bytes) -> Upload:
    async def stream() -> AsyncGenerator[bytes, None]:
        yield body

    parser = _Parser(headers, stream(), max_files=MAX_IMAGES, max_fields=16)
    parser.spool_max_size = len(body)
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise InvalidInputError(f"The multipart body cannot be read: {error.message}") from error
    files, names = [], []
    for name, part in form.multi_items():
        if isinstance(part, UploadFile):
            files.append(await part.read())
            names.append(part.filename or "")
            await part.close()
        elif name != forms.KEY:
            raise InvalidInputError(
                f"The part `{name[:40]}` holds text, not a file. With curl: {name[:40]}=@PATH. "
                "Parameters go in the URL."
            )
    if not parser.whole:
        raise InvalidInputError("The multipart body ends before its last boundary.")
    return Upload(files, names, len(files) > 1 or "files" in form)
