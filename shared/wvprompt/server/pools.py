"""Threads for slow work, which no account can keep to itself."""

import math
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakValueDictionary

import anyio

from wvprompt.errors import RateLimitedError

T = TypeVar("T")


class FairPool:
    """An account uses at most `each` of the `threads`, and may have `waiting` more calls queued.

    A call waits first for its account's limit, and only then for a thread. So accounts take turns
    when every thread is busy. `name` is what a refusal calls the work, in the plural.
    """

    def __init__(self, name: str, *, threads: int, each: int, waiting: float = math.inf) -> None:
        self._name, self._each, self._waiting = name, each, waiting
        self._threads = anyio.CapacityLimiter(threads)
        self._limits = WeakValueDictionary[str, anyio.Semaphore]()

    def limit_of(self, account_id: str) -> anyio.Semaphore:
        """It is dropped once none of the account's calls holds it."""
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
