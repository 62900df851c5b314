"""Limits on the memory that requests may hold at once, shared fairly between accounts."""

import threading
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager

from wvprompt.errors import UnavailableError

# An image that needs at most this share of the pixel budget is not counted.
_SMALL = 1 / 64


class Allowance:
    """Limits waiting work. At the limit, it refuses accounts that hold at least an equal share.

    So even if one account uses it all, another is let in. The last request may exceed the limit,
    so that a large one is not refused more often than a small one. Use it only on the event loop.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held = Counter[str]()
        self.used = 0

    def check(self, account: str) -> None:
        if self.used >= self._limit and self._held[account] * len(self._held) >= self._limit:
            raise UnavailableError(
                "The provider is busy, and your account has its share of work waiting. "
                "Try again soon."
            )

    @contextmanager
    def holding(self, account: str, amount: int) -> Iterator[None]:
        self.check(account)
        self._add(account, amount)
        try:
            yield
        finally:
            self._add(account, -amount)

    def _add(self, account: str, amount: int) -> None:
        self.used += amount
        self._held[account] += amount
        if not self._held[account]:
            del self._held[account]


class PixelBudget:
    """Limits the pixels that are decoded at once. A thread waits for room, and accounts take turns.

    An image larger than the whole budget takes all of it. A small one never waits, because the
    number of threads already limits how many small ones are decoded at once.
    """

    def __init__(self, limit: int) -> None:
        self._limit = self._free = limit
        # The accounts that wait for room, in order. Each is in line for one image at a time.
        self.line = deque[str]()
        self._changed = threading.Condition()

    @contextmanager
    def holding(self, account: str, pixels: int) -> Iterator[None]:
        if pixels <= self._limit * _SMALL:
            yield
            return
        share = min(pixels, self._limit)
        with self._changed:
            self._changed.wait_for(lambda: account not in self.line)
            self.line.append(account)
            self._changed.wait_for(lambda: self.line[0] == account and self._free >= share)
            self.line.popleft()
            self._free -= share
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._free += share
                self._changed.notify_all()
