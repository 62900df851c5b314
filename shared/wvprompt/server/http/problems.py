"""Turns every error into a reply with RFC 9457 problem details."""

import logging
from http import HTTPStatus

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from wvprompt.errors import DiskFullError, OutageError, WvpromptError
from wvprompt.files import is_disk_full
from wvprompt.schemas.common import Problem
from wvprompt.server.web.forms import in_words
from wvprompt.server.web.sessions import is_page

MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}

log = logging.getLogger(__name__)


async def reply_to(request: Request, error: Exception) -> Response:
    """The reply to an error. Pages and `/v2` format their own, through `state.problem_views`."""
    status, detail = _describe(request, error)
    problem = Problem(
        title=HTTPStatus(status).phrase,
        status=status,
        # A message may quote a lone surrogate from the request, which UTF-8 cannot carry.
        detail=detail.encode(errors="replace").decode(),
        go_ahead=getattr(error, "go_ahead", None),
    )
    reply = Response(problem.model_dump_json(exclude_none=True), status, media_type=MEDIA_TYPE)
    for view in request.app.state.problem_views:
        reply = view(request, problem) or reply
    own_headers = error.headers if isinstance(error, HTTPException) else None
    reply.headers.update(own_headers or _HEADERS.get(status, {}))
    return reply


def _describe(request: Request, error: Exception) -> tuple[int, str]:
    # FastAPI raises a 400 when it cannot write an upload to disk, which is our own failure.
    cause = error.__cause__ if isinstance(error, HTTPException) else error
    if cause and is_disk_full(cause):
        error = DiskFullError()
    if isinstance(error, OutageError | DiskFullError):
        log.error("%s", error, extra={"fields": {"cause": str(error.__cause__)}})
    match error:
        case WvpromptError():
            return error.status, str(error)
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError() if is_page(request.url.path):
            return 422, in_words(error.errors()[0])
        case RequestValidationError():
            # The message names the fields but not their values, which may be secret.
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
            return 422, "; ".join(faults)
        case ClientDisconnect():
            return 400, "The client hung up."
    log.error("The request met a fault in the service.", exc_info=error)
    return 500, f"A fault in the service. Its log has the cause, under {request.state.id}."
