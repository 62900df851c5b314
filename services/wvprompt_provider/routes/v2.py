"""`/v2`: the Open Inference Protocol, for clients of KServe, Triton and MLServer."""

import json
from typing import Annotated, Any

from fastapi import APIRouter, Header, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wvprompt.schemas.provider import TaskName
from wvprompt.server.http.access import AnyCaller
from wvprompt.server.http.routes import ready
from wvprompt_provider import inference_protocol as protocol
from wvprompt_provider.parts import Client, Provider
from wvprompt_provider.uploads import held_body

router = APIRouter(prefix="/v2", tags=["open inference protocol"])
router.get("/health/ready")(ready)

_EXAMPLE = {"inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "data": ["iVBORw0K"]}]}
_BODY = {"content": {"application/json": {"schema": {"type": "object"}, "example": _EXAMPLE}}}


@router.get("/health/live")
async def live() -> dict[str, bool]:
    return {"live": True}


@router.get("")
async def server_metadata(request: Request) -> dict[str, Any]:
    version = request.app.version
    return {"name": "wvprompt", "version": version, "extensions": ["binary_tensor_data"]}


@router.get("/models/{name}")
def model_metadata(name: TaskName, provider: Provider, _: AnyCaller) -> dict[str, Any]:
    return protocol.model_metadata(provider.tasks.get(name).name)


@router.get("/models/{name}/ready")
async def model_ready(name: TaskName, provider: Provider, _: AnyCaller) -> dict[str, Any]:
    await provider.loader.prompt_for(name)
    return {"name": name, "ready": True}


@router.post("/models/{name}/infer", openapi_extra={"requestBody": _BODY})
async def infer(
    name: TaskName,
    request: Request,
    provider: Provider,
    _: Client,
    json_length: Annotated[int | None, Header(alias=protocol.JSON_LENGTH, ge=1)] = None,
) -> Response:
    """Label image files, sent in base64 or in Triton's binary encoding. It gives no scores."""
    provider.classifier.waiting_images.check()
    async with held_body(request, provider.waiting_bytes) as body:
        asked, files = await run_in_threadpool(protocol.read_request, body, json_length)
        labels = await provider.classifier.classify(name, files)
    text, binary = protocol.write_reply(name, asked, labels)
    if not binary:
        return Response(text, media_type="application/json")
    headers = {protocol.JSON_LENGTH: str(len(text))}
    return Response(text + binary, headers=headers, media_type="application/octet-stream")


class ProtocolErrors:
    """The protocol's clients read a failure from `error`, so problems under /v2 carry that too."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not scope.get("path", "").startswith("/v2/"):
            return await self._app(scope, receive, send)
        start: Message = {}

        async def amended(message: Message) -> None:
            if message.get("status", 0) >= 400:
                return start.update(message)
            if start:
                problem = json.loads(message["body"])
                message["body"] = json.dumps({**problem, "error": problem["detail"]}).encode()
                MutableHeaders(scope=start)["content-length"] = str(len(message["body"]))
                await send(start)
            await send(message)

        await self._app(scope, receive, amended)
