"""A thread pool for slow work, which no single account can monopolise."""

import math
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakValueDictionary

import anyio

from wvprompt.errors import RateLimitedError

T = TypeVar("T")


class FairPool:
    """Runs calls on `threads` threads. An account may use `each`, and queue `waiting` more calls.

    A call waits first for its account's limit, and only then for a thread. So accounts take turns
    when every thread is busy. `name` is a plural noun for the work, used in the error message.
    """

    def __init__(self, name: str, *, threads: int, each: int, waiting: float = math.inf) -> None:
        self._name, self._each, self._waiting = name, each, waiting
        self._threads = anyio.CapacityLimiter(threads)
        self._limits = WeakValueDictionary[str, anyio.Semaphore]()

    def limit_of(self, account_id: str) -> anyio.Semaphore:
        """The account's semaphore, which is forgotten once none of its calls refers to it."""
        limit = anyio.Semaphore(self._each, fast_acquire=True)
        return self._limits.setdefault(account_id, limit)

    async def run(self, account_id: str, work: Callable[[], T]) -> T:
        limit = self.limit_of(account_id)
        if not limit.value and limit.statistics().tasks_waiting >= self._waiting:
            raise RateLimitedError(
                f"Your account already has {self._each + self._waiting} {self._name} under way. "
                "Try again when they have ended."
            )
        async with limit:
            return await anyio.to_thread.run_sync(work, limiter=self._threads)
