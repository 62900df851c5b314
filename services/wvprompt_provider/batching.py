"""Batches form from whatever arrived during the last pass, so a lone request never waits."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from wvprompt.prompting.prompt import Prompt
from wvprompt_provider.forward import Query

_Waiting = tuple[Query, Future[str]]


class Batcher:
    def __init__(self, forward: Callable[[Sequence[Query]], list[str]]) -> None:
        self._forward = forward
        self._waiting: list[_Waiting] = []
        self._lock = threading.Lock()
        # One thread: a pass already uses every core, or the whole GPU.
        self._thread = ThreadPoolExecutor(1, "forward")

    def submit(self, queries: Sequence[Query]) -> list[Future[str]]:
        waiting: list[_Waiting] = [(query, Future()) for query in queries]
        with self._lock:
            if not self._waiting:
                self._thread.submit(self._drain)
            self._waiting += waiting
        return [future for _, future in waiting]

    def _drain(self) -> None:
        while batch := self._take():
            try:
                labels = self._forward([query for query, _ in batch])
            except Exception as error:  # noqa: BLE001 - each waiting request raises it
                for _, future in batch:
                    future.set_exception(error)
            else:
                for (_, future), label in zip(batch, labels, strict=True):
                    future.set_result(label)

    def _take(self) -> list[_Waiting]:
        """The oldest query, with those that can share its pass."""
        batch: list[_Waiting] = []
        with self._lock:
            rest = []
            for item in self._waiting:
                (prompt, _), future = item
                if batch and not _joins(prompt, batch):
                    rest.append(item)
                elif future.set_running_or_notify_cancel():
                    batch.append(item)
            self._waiting = rest
        return batch


def _joins(prompt: Prompt, batch: list[_Waiting]) -> bool:
    (first, _), _ = batch[0]
    canvas = first.geometry.canvas
    return (
        prompt.backbone is first.backbone
        and prompt.geometry.canvas == canvas
        and len(batch) < first.backbone.batch_size(canvas)
    )
