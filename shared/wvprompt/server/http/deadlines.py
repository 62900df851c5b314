"""Disconnects clients that stall. uvicorn itself times only the gap between requests.

Each `Connection` has a budget of seconds. Waiting for the client spends it, and each byte that
arrives earns a little back. `Deadlines` tells the connection when a request waits for its body.
"""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import ClassVar

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

# In bytes a second. A client that sends at least this fast never times out.
SLOWEST = 1024
# A client gets this many times longer to read a reply, because its progress shows only when much of
# the kernel's send buffer has emptied.
_READING_FACTOR = 5
_STALLED = "The upload stalled, or came too slowly. Nothing was kept. Send it again."

_connection: ContextVar["Connection"] = ContextVar("connection")


class Connection(H11Protocol):
    """uvicorn's HTTP protocol with a timer. It overrides only the methods of `asyncio.Protocol`.

    It is built on h11, because httptools drops the body of a request that offers an upgrade, as
    `curl --http2` does.
    """

    _seconds: ClassVar[float]
    _budget: float
    # How many requests are being answered.
    requests = 0
    # What to do if the budget runs out. It is None while nothing waits for the client.
    on_stall: Callable[[], None] | None

    @classmethod
    def allowing(cls, seconds: float) -> type[asyncio.Protocol]:
        """A subclass with this time limit, to pass as uvicorn's option `http`."""
        return type(cls.__name__, (cls,), {"_seconds": seconds})

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._socket, self._unread_for = transport, 0.0
        self.reset(waiting=True)
        self._watcher = asyncio.create_task(self._watch())

    def data_received(self, data: bytes) -> None:
        if not (self.requests or self.on_stall):  # The next request's headers have begun.
            self.reset(waiting=True)
        self._budget = min(self._budget + len(data) / SLOWEST, self._seconds)
        _connection.set(self)  # The task that answers a request inherits this variable.
        super().data_received(data)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._unread_for = 0.0

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._watcher.cancel()

    def reset(self, *, waiting: bool) -> None:
        """Refill the budget. With `waiting`, the connection is closed when the budget runs out."""
        self._budget = self._seconds
        self.on_stall = self._socket.close if waiting else None

    async def _watch(self) -> None:
        step, unsent = self._seconds / 10, 0
        while self._unread_for <= _READING_FACTOR * self._seconds:
            await asyncio.sleep(step)
            if self.on_stall:
                self._budget -= step
                if self._budget < 0:
                    self.on_stall()
                    self.on_stall = None
            before, unsent = unsent, self._socket.get_write_buffer_size()
            self._unread_for = self._unread_for + step if 0 < before <= unsent else 0
        self._socket.abort()


class Deadlines:
    """Answers 408 to a stalled upload. Only waiting for the body counts, not the route's work."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        connection, headers = _connection.get(), Headers(scope=scope)
        unread = "transfer-encoding" in headers or int(headers.get("content-length", 0)) > 0

        async def timed() -> Message:
            nonlocal unread
            if not unread:
                return await receive()
            try:
                async with asyncio.timeout(None) as timeout:
                    connection.on_stall = partial(timeout.reschedule, 0)
                    message = await receive()
            except TimeoutError:
                # FastAPI's body parser would turn any other class of error into a 400.
                raise HTTPException(408, _STALLED, {"Connection": "close"}) from None
            finally:
                connection.on_stall = None
            unread = message.get("more_body", False)
            return message

        connection.requests += 1
        connection.reset(waiting=False)
        try:
            await self._app(scope, timed, send)
        finally:
            connection.requests -= 1
            if unread and not connection.requests:  # The rest of a refused body is still to come.
                connection.reset(waiting=True)
