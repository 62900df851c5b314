"""Cuts work into batches, and runs two at once, each with half of the threads.

Threads that share one small layer spend much of their time waiting for one another.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from threading import Barrier
from typing import TypeVar

import torch

A = TypeVar("A")
B = TypeVar("B")
AT_ONCE = 2


def cut(count: int, size: int, in_pairs: bool) -> list[slice]:
    """Split `count` items into batches of about `size`."""
    parts = -(-count // size)
    if in_pairs and 2 * count > size:
        # An even number of batches, so that neither half of the threads is left waiting.
        parts = min(count, AT_ONCE * max(1, round(count / (AT_ONCE * size))))
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def in_parallel(work: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """Like `map`, two items at a time. With an odd number of threads it is plain `map`."""
    threads = torch.get_num_threads()
    if threads % AT_ONCE:
        yield from map(work, items)
        return
    pool, with_gradients = _pool(threads, os.getpid()), torch.is_grad_enabled()

    def run(item: A) -> B:
        with torch.set_grad_enabled(with_gradients):
            return work(item)

    started: deque[Future[B]] = deque()
    try:
        for item in items:
            started.append(pool.submit(run, item))
            if len(started) > AT_ONCE:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        for future in started:
            future.cancel()


def use_threads(count: int) -> None:
    """Set how many cores torch uses for the calling thread."""
    # A thread's first call to torch resets its count, so make that call before setting it.
    torch.get_num_threads()
    torch.set_num_threads(count)


@cache
def _pool(threads: int, _process: int) -> ThreadPoolExecutor:
    """A thread pool for each process, since threads do not survive a fork."""
    pool = ThreadPoolExecutor(AT_ONCE, "pass", use_threads, (threads // AT_ONCE,))
    list(pool.map(Barrier.wait, [Barrier(AT_ONCE)] * AT_ONCE))  # Starts both threads.
    # Restore the count, since new threads start with whichever was set last.
    torch.set_num_threads(threads)
    return pool
