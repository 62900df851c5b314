"""
Works on two batches at once, each with half of the threads.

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
LANES = 2


def in_lanes(work: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """Like `map`, in order and never far ahead. With threads that do not halve, it is `map`."""
    threads = torch.get_num_threads()
    if threads % LANES:
        yield from map(work, items)
        return
    pool, graded = _pool(threads, os.getpid()), torch.is_grad_enabled()

    def run(item: A) -> B:
        with torch.set_grad_enabled(graded):
            return work(item)

    started: deque[Future[B]] = deque()
    try:
        for item in items:
            started.append(pool.submit(run, item))
            if len(started) > LANES:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        for future in started:
            future.cancel()


def use_threads(count: int) -> None:
    """Set how many cores torch uses for the calling thread."""
    # A thread's first use of torch resets its count, so that use must come first.
    torch.get_num_threads()
    torch.set_num_threads(count)


@cache
def _pool(threads: int, _process: int) -> ThreadPoolExecutor:
    """One for each process, as threads do not outlive a fork."""
    pool = ThreadPoolExecutor(LANES, "lane", use_threads, (threads // LANES,))
    list(pool.map(Barrier.wait, [Barrier(LANES)] * LANES))  # Starts both threads.
    # The last count that was set is also what each new thread starts with.
    torch.set_num_threads(threads)
    return pool
