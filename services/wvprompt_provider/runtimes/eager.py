"""Plain torch in fp32, whose labels every other runtime must give."""

from concurrent.futures import ThreadPoolExecutor

from torch import Tensor

from wvprompt.prompting.batching import use_threads
from wvprompt_provider.runtimes.base import MOST_PASSES, PASSES, THREADS, Batch, Runtime


class Eager(Runtime):
    def __init__(self) -> None:
        # Two pools, each with a fixed torch thread count, as changing it clears the kernel cache.
        self._whole = ThreadPoolExecutor(1, "eager", use_threads, (THREADS,))
        self._shared = ThreadPoolExecutor(MOST_PASSES, "eager", use_threads, (THREADS // PASSES,))

    def __call__(self, batch: Batch, alone: bool) -> Tensor:
        pool = self._whole if alone else self._shared
        return pool.submit(batch.exact_outputs).result()
