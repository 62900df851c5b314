"""JSON logs with a request id, and Prometheus metrics."""

import json
import logging
import re
import secrets
import time
from contextvars import ContextVar
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wvprompt.server.http.problems import reply_to
from wvprompt.server.settings import ServiceSettings

_PLAIN_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
_POLLED = ("/healthz", "/readyz", "/metrics")
_request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

log = logging.getLogger("wvprompt.requests")


class JsonFormatter(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "service": self._service,
            "message": record.getMessage(),
            "request_id": _request_id.get(),
            "error": self.formatException(record.exc_info) if record.exc_info else None,
            **getattr(record, "fields", {}),
        }
        return json.dumps({name: value for name, value in line.items() if value is not None})


def log_as_json(settings: ServiceSettings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter(settings.service))
    # Libraries stay at warnings: httpx, for one, logs URLs, and a suspect's may hold a token.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("wvprompt").setLevel(settings.log_level.upper())
    logging.getLogger(f"wvprompt_{settings.service}").setLevel(settings.log_level.upper())
    # uvicorn would ask for a WebSocket library at each offer of an upgrade.
    logging.getLogger("uvicorn").setLevel(logging.ERROR)
    # DBOS adds a plain-text handler of its own unless it finds one.
    logging.getLogger("dbos").addHandler(logging.NullHandler())
    logging.captureWarnings(True)


class Telemetry:
    """Gives each request an id, logs it and counts it. Any error becomes a reply."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._requests = Counter(
            "wvprompt_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "wvprompt_request_seconds", "Time to answer.", ["route"], registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope)
        offered = request.headers.get("x-request-id", "")
        request_id = offered if _PLAIN_ID.fullmatch(offered) else secrets.token_hex(8)
        request.state.id, request.state.caller = request_id, None
        _request_id.set(request_id)
        started, status = time.perf_counter(), 0

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [
                    *message["headers"],
                    (b"x-request-id", request_id.encode()),
                    (b"x-content-type-options", b"nosniff"),
                ]
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except Exception as error:
            reply = await reply_to(request, error)
            if status:  # The reply has begun, so only closing the connection can tell the client.
                raise
            await reply(scope, receive, send_with_id)
        self._record(scope, status, time.perf_counter() - started)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        # The route's pattern, not the path: metrics are public, and their labels must be few.
        is_known = "route" in scope and status != 405
        route = f"{scope['method']} {scope['route'].path}" if is_known else "other"
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)
        caller = scope["state"]["caller"]
        fields = {
            "method": scope["method"],
            "path": scope["path"],
            "status": status,
            "ms": round(seconds * 1000, 1),
            "key_id": caller and caller.key_id,
        }
        level = logging.DEBUG if scope["path"] in _POLLED else logging.INFO
        log.log(level, "request", extra={"fields": fields})
