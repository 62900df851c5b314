"""Reading request bodies into memory, within the provider's allowance."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass

from fastapi import HTTPException, Request
from starlette.datastructures import Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from wvprompt.errors import InvalidInputError
from wvprompt.schemas.provider import MAX_IMAGES
from wvprompt.server.store.keys import Caller
from wvprompt.server.web import forms
from wvprompt_provider.budgets import Allowance

_FILE = {"type": "string", "format": "binary"}
_PARSED_AT_ONCE = 64 << 10
_UPLOAD_SECONDS = 300


@dataclass(frozen=True)
class Upload:
    files: list[bytes]
    names: list[str]
    # Whether the caller expects a list in reply.
    several: bool
    # Whether its one file is the whole body.
    raw: bool = False


class _Parser(MultiPartParser):
    """Notes whether the body was complete. Starlette silently accepts one that was cut short."""

    whole = False

    def on_end(self) -> None:
        self.whole = True


def body_schema(others: Mapping[str, object] | None = None) -> dict[str, object]:
    """The OpenAPI schema of a body that `held_upload` reads, which FastAPI cannot infer."""
    # The viewer at /docs offers the first media type, and sends each part named here even if empty.
    form = {"type": "object", "properties": {"file": _FILE}, "required": ["file"]}
    content = {
        "multipart/form-data": {"schema": form},
        "application/octet-stream": {"schema": _FILE},
        **(others or {}),
    }
    return {"requestBody": {"required": True, "content": content}}


@asynccontextmanager
async def held_body(
    request: Request, caller: Caller, waiting_bytes: Allowance
) -> AsyncIterator[bytes]:
    """Yield the body. It counts against `waiting_bytes` from its first byte to the block's end."""
    waiting_bytes.check(caller.account_id)
    with ExitStack() as held:
        chunks = []
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                async for chunk in request.stream():
                    if chunk:
                        held.enter_context(waiting_bytes.holding(caller.account_id, len(chunk)))
                        chunks.append(chunk)
        except TimeoutError:
            raise HTTPException(408, f"The upload took over {_UPLOAD_SECONDS} s.") from None
        body = b"".join(chunks)
        chunks.clear()
        yield body


@asynccontextmanager
async def held_upload(
    request: Request, caller: Caller, waiting_bytes: Allowance
) -> AsyncIterator[Upload]:
    """Yield the raw body as one file, or every file of a multipart body, under any part name."""
    multipart = request.headers.get("content-type", "").lower().startswith("multipart/form-data")
    async with held_body(request, caller, waiting_bytes) as body:
        if multipart:
            yield await _parts(request.headers, body)
        else:
            yield Upload([body], [""], several=False, raw=True)


async def _parts(headers: Headers, body: bytes) -> Upload:
    async def stream() -> AsyncGenerator[bytes, None]:
        for start in range(0, len(body), _PARSED_AT_ONCE):
            if start:
                await asyncio.sleep(0)  # Parsing runs on the event loop, which others need too.
            yield body[start : start + _PARSED_AT_ONCE]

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
