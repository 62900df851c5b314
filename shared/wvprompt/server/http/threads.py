"""Limits each account's use of FastAPI's threads, so that its slow calls delay nobody else."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import nullcontext
from contextvars import ContextVar
from typing import TypeVar, TypeVarTuple

import anyio
from fastapi import Request

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# The limit for all accounts together. A thread is started only when it is needed.
THREADS = 512

_limit: ContextVar[anyio.Semaphore | None] = ContextVar("limit", default=None)


async def within_account_limit(request: Request) -> AsyncIterator[None]:
    """Count a request against its account's limit of threads. Every route depends on this.

    FastAPI runs a plain `def` route on a thread, so such a route counts from start to end. An
    `async` route counts only while it calls `in_thread`.
    """
    # Requests with no key are quick, and have no limit. Stalled sign-ins could fill a shared one.
    caller = request.state.caller
    limit = request.app.state.threads.limit_of(caller.account_id) if caller else None
    is_async = inspect.iscoroutinefunction(request.scope["endpoint"])
    _limit.set(limit if is_async else None)
    async with limit if limit and not is_async else nullcontext():
        yield


async def in_thread(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Let an `async` route do slow work on a thread, within its account's limit."""
    async with _limit.get() or nullcontext():
        return await anyio.to_thread.run_sync(work, *arguments)
