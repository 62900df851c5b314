"""The bounds that keep memory flat, however much is asked at once."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from wvprompt.errors import UnavailableError


class Allowance:
    """Refuses work while too much is waiting. For the event loop alone.

    The last taker may overshoot, so a large request is as welcome as a small one.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.used = 0

    def check(self) -> None:
        if self.used >= self._limit:
            raise UnavailableError("The provider has more work than it can take. Try again soon.")

    @contextmanager
    def holding(self, amount: int) -> Iterator[None]:
        self.check()
        self.used += amount
        try:
            yield
        finally:
            self.used -= amount


class PixelBudget:
    """Makes threads wait for their share, in turn. An image larger than all of it goes alone."""

    def __init__(self, limit: int) -> None:
        self._limit = self._free = limit
        self._turn = threading.Lock()
        self._freed = threading.Condition()

    @contextmanager
    def holding(self, pixels: int) -> Iterator[None]:
        share = min(pixels, self._limit)
        with self._turn, self._freed:
            self._freed.wait_for(lambda: self._free >= share)
            self._free -= share
        try:
            yield
        finally:
            with self._freed:
                self._free += share
                self._freed.notify()
