"""Batches the images that arrived during the last forward pass, so a lone request never waits.

Each account has a queue of its own, and the accounts take turns.
"""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice, zip_longest

from wvprompt.prompting.batching import use_threads
from wvprompt_provider.forward import Query
from wvprompt_provider.runtimes.base import PASSES, BatchKind

# The most images in an express pass.
FEW = 4


@dataclass(eq=False, slots=True)
class _Waiting:
    account: str
    query: Query
    kind: BatchKind
    label: Future[str]


class Batcher:
    """Runs up to `passes` forward passes at once, and tells `forward` if its pass is the only one.

    While other accounts keep all of those passes busy, an account with only a few images gets an
    extra "express" pass. So it never waits behind a full batch, and batches can stay large.
    """

    def __init__(
        self, forward: Callable[[Sequence[Query], bool], list[str]], passes: int = PASSES
    ) -> None:
        self._forward = forward
        self._passes = passes
        # Each account's queue. The account to be served next comes first.
        self._waiting: dict[str, list[_Waiting]] = {}
        # The batches that are running, and the one among them that is the express pass.
        self._running: list[list[_Waiting]] = []
        self._express: list[_Waiting] | None = None
        self._lock = threading.Lock()
        # The runtime has threads for every core, so more torch threads here would only compete.
        self._threads = ThreadPoolExecutor(passes + 1, "forward", use_threads, (1,))

    def submit(self, account: str, queries: Sequence[Query]) -> list[Future[str]]:
        waiting = [_Waiting(account, query, BatchKind.of(query[0]), Future()) for query in queries]
        with self._lock:
            self._waiting.setdefault(account, []).extend(waiting)
            self._dispatch()
        return [item.label for item in waiting]

    def _dispatch(self) -> None:
        # Divide the waiting images among all passes, since a busy one may be about to finish.
        share = math.ceil(sum(map(len, self._waiting.values())) / self._passes)
        while self._waiting and len(self._running) - bool(self._express) < self._passes:
            self._start(self._take(self._accounts_not_running() or [*self._waiting], share))
        while not self._express and (light := self._accounts_not_running(most=FEW)):
            self._express = self._take(light, FEW)
            self._start(self._express)

    def _accounts_not_running(self, most: float = math.inf) -> list[str]:
        """The waiting accounts with no image in a running pass, and up to `most` images queued."""
        running = {item.account for batch in self._running for item in batch}
        idle = (account for account in self._waiting if account not in running)
        return [account for account in idle if len(self._waiting[account]) <= most]

    def _take(self, accounts: list[str], most: int) -> list[_Waiting]:
        """Dequeue a batch round-robin, of the same kind as the first account's oldest query."""
        kind = self._waiting[accounts[0]][0].kind
        room = min(most, kind.batch_size)
        alike = [(item for item in self._waiting[each] if item.kind == kind) for each in accounts]
        taken = list(islice(filter(None, chain.from_iterable(zip_longest(*alike))), room))
        gone = set(taken)
        for account in dict.fromkeys(item.account for item in taken):
            queue = self._waiting[account]
            # An account goes to the back only if its oldest query was taken. Otherwise that query
            # could wait for ever, while the account's newer ones join other passes.
            if queue[0] in gone:
                del self._waiting[account]
            if rest := [item for item in queue if item not in gone]:
                self._waiting[account] = rest
        return [item for item in taken if item.label.set_running_or_notify_cancel()]

    def _start(self, batch: list[_Waiting]) -> None:
        if batch:
            self._threads.submit(self._run, batch, alone=not (self._running or self._waiting))
            self._running.append(batch)

    def _run(self, batch: list[_Waiting], alone: bool) -> None:
        try:
            try:
                labels = self._forward([item.query for item in batch], alone)
            finally:
                # Free the pass before answering, so that the caller's next request can use it.
                with self._lock:
                    self._running.remove(batch)
                    self._express = None if batch is self._express else self._express
                    self._dispatch()
        except Exception as error:  # noqa: BLE001 - each waiting request raises it
            for item in batch:
                item.label.set_exception(error)
        else:
            for item, label in zip(batch, labels, strict=True):
                item.label.set_result(label)
