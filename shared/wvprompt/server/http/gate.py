"""Checks a request's key, rate limit and size, before its body is read."""

import asyncio
import math
import time
from collections.abc import Mapping

import limits
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wvprompt.errors import UnauthorizedError
from wvprompt.files import size
from wvprompt.json_limits import MAX_VALUES, count_values
from wvprompt.server.http.access import NO_KEY
from wvprompt.server.store.database import Database
from wvprompt.server.store.keys import Caller, find_caller
from wvprompt.server.web import sessions

DEFAULT_BODY_LIMIT = 1 << 20
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")


class Callers:
    """Finds who sent a request. Lookups are cached, so a revoked key may work for a second more."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.forget()

    async def of(self, request: Request) -> Caller | None:
        """The request's caller. A page accepts only a session cookie, and the API only a key."""
        if sessions.is_page(request.scope["path"]):
            return await run_in_threadpool(sessions.visitor, self._db, request)
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        if time.monotonic() >= self._expires:
            self.forget()
        lookups, key = self._lookups, key.strip()[:100]  # No real key is that long.
        if key not in lookups:
            lookups[key] = asyncio.create_task(run_in_threadpool(find_caller, self._db, key))
        return await asyncio.shield(lookups[key])

    def forget(self) -> None:
        self._lookups: dict[str, asyncio.Task[Caller | None]] = {}
        self._expires = time.monotonic() + 1


class Gate:
    def __init__(
        self, app: ASGIApp, callers: Callers, rate_limit: str, body_limits: Mapping[str, int]
    ) -> None:
        self._app, self._callers, self._body_limits = app, callers, body_limits
        self._rates = set(limits.parse_many(rate_limit))
        self._limiter = limits.strategies.FixedWindowRateLimiter(limits.storage.MemoryStorage())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope)
        # A page's form has the same limit as the API route of the same name.
        first_segment = "/".join(scope["path"].removeprefix(sessions.PREFIX).split("/")[:2])
        limit = self._body_limits.get(first_segment, DEFAULT_BODY_LIMIT)
        caller = request.state.caller = await self._callers.of(request)
        if caller:
            # A lent key counts against its lender, or lending would be a way round the limit.
            self._count(caller.lender_id or caller.key_id)
            _require_within(int(request.headers.get("content-length", 0)), limit)
        elif request.method not in _SAFE_METHODS and scope["path"] != sessions.SIGN_IN:
            raise UnauthorizedError(NO_KEY)
        is_json = "json" in request.headers.get("content-type", "").partition(";")[0].lower()
        await self._app(scope, _limited(receive, limit, is_json=is_json), send)

    def _count(self, key_id: str) -> None:
        """Count a request against every rate, or refuse it and count it against none."""
        resets = {
            rate: self._limiter.get_window_stats(rate, key_id).reset_time
            for rate in self._rates
            if not self._limiter.test(rate, key_id)
        }
        if resets:
            rate = max(resets, key=resets.__getitem__)
            wait = {"Retry-After": str(max(1, math.ceil(resets[rate] - time.time())))}
            detail = f"This key is over its limit of {rate}, which a key shares with any it lends."
            raise HTTPException(429, detail, wait)
        for rate in self._rates:
            self._limiter.hit(rate, key_id)


def _limited(receive: Receive, limit: int, *, is_json: bool) -> Receive:
    """Count a body's bytes and JSON values as they arrive, as a chunked body states no length."""
    received = values = 0

    async def counting() -> Message:
        nonlocal received, values
        message = await receive()
        chunk = message.get("body", b"")
        received += len(chunk)
        values += count_values(chunk) if is_json else 0
        _require_within(received, limit)
        if values > MAX_VALUES:
            raise HTTPException(413, f"A request can hold at most {MAX_VALUES:,} JSON values.")
        return message

    return counting


def _require_within(length: int, limit: int) -> None:
    if length > limit:
        # FastAPI's body parser would turn any other class of error into a 400.
        raise HTTPException(413, f"The request is larger than the limit of {size(limit)}.")
