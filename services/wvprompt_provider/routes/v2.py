"""`/v2`: the Open Inference Protocol, for clients of KServe, Triton and MLServer."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Header, Request, Response
from fastapi.responses import JSONResponse

from wvprompt.schemas.common import Problem
from wvprompt.schemas.provider import TaskName
from wvprompt.server.http.access import AnyCaller, AnyContext
from wvprompt.server.http.routes import ready
from wvprompt_provider import inference_protocol as protocol
from wvprompt_provider.parts import Client, Provider
from wvprompt_provider.uploads import held_body

_ERROR = {"description": "A problem, also as `error`.", "content": {"application/json": {}}}
router = APIRouter(
    prefix="/v2", tags=["open inference protocol"], responses={"4XX": _ERROR, "5XX": _ERROR}
)

_EXAMPLE = {"inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "data": ["iVBORw0K"]}]}
_BODY = {"content": {"application/json": {"schema": {"type": "object"}, "example": _EXAMPLE}}}


@router.get("/health/live")
async def live() -> dict[str, bool]:
    return {"live": True}


@router.get("/health/ready")
def server_ready(context: AnyContext) -> dict[str, bool]:
    ready(context)
    # The specification names this field `live`, and KServe's client reads `ready`.
    return {"live": True, "ready": True}


@router.get("")
async def server_metadata(request: Request) -> dict[str, Any]:
    version = request.app.version
    return {"name": "wvprompt", "version": version, "extensions": ["binary_tensor_data"]}


@router.get("/models/{name}")
@router.get("/models/{name}/versions/{version}")
async def model_metadata(
    name: TaskName, provider: Provider, caller: AnyCaller, version: int | None = None
) -> dict[str, Any]:
    _prompt, active = await provider.loader.prompt_for(caller, name, version)
    return protocol.model_metadata(name, active.number)


@router.get("/models/{name}/ready")
@router.get("/models/{name}/versions/{version}/ready")
async def model_ready(
    name: TaskName, provider: Provider, caller: AnyCaller, version: int | None = None
) -> dict[str, Any]:
    await provider.loader.prompt_for(caller, name, version)
    return {"name": name, "ready": True}


@router.post("/models/{name}/infer", openapi_extra={"requestBody": _BODY})
@router.post("/models/{name}/versions/{version}/infer", openapi_extra={"requestBody": _BODY})
async def infer(
    name: TaskName,
    request: Request,
    provider: Provider,
    caller: Client,
    version: int | None = None,
    json_length: Annotated[int | None, Header(alias=protocol.JSON_LENGTH, ge=1)] = None,
) -> Response:
    """Label image files, sent in base64 or in Triton's binary encoding. It gives no scores."""
    provider.classifier.waiting_images.check(caller.account_id)
    async with held_body(request, caller, provider.waiting_bytes) as body:
        read = partial(protocol.read_request, body, json_length)
        asked, files = await provider.classifier.decoders.run(caller.account_id, read)
        labels, version = await provider.classifier.classify(caller, name, files, version)
    text, binary = protocol.write_reply(name, version, asked, labels)
    if not binary:
        return Response(text, media_type="application/json")
    headers = {protocol.JSON_LENGTH: str(len(text))}
    return Response(text + binary, headers=headers, media_type="application/octet-stream")


def error_reply(request: Request, problem: Problem) -> Response | None:
    """Format a `/v2` error as its clients expect: plain JSON, with the message in `error`."""
    body = problem.model_dump(exclude_none=True) | {"error": problem.detail}
    return JSONResponse(body, problem.status) if request.scope["path"].startswith("/v2/") else None
