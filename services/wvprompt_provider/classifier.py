"""Admits, decodes and batches image files to label them. Nothing heavy runs on the event loop."""

import asyncio
import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from prometheus_client import CollectorRegistry, Gauge, Histogram

from wvprompt import images
from wvprompt.errors import InvalidInputError, TooLargeError, WvpromptError
from wvprompt.formats.geometry import Geometry
from wvprompt.schemas.provider import MAX_IMAGES
from wvprompt.server.pools import FairPool
from wvprompt.server.store.keys import Caller
from wvprompt_provider.batching import Batcher
from wvprompt_provider.budgets import Allowance, PixelBudget
from wvprompt_provider.forward import Query, label_batch
from wvprompt_provider.loader import Loader
from wvprompt_provider.meter import Meter
from wvprompt_provider.runtimes.base import THREADS
from wvprompt_provider.settings import Settings

# Each account's decoding threads. With two, one huge photo does not delay its other requests.
_DECODERS = max(2, THREADS)
# Images go to a thread in groups of up to this many, as a handover can cost as much as a small one.
_DECODED_AT_ONCE = 8
_THUMBNAIL = Geometry(canvas=192, crop=True)


class Classifier:
    def __init__(
        self, settings: Settings, loader: Loader, meter: Meter, registry: CollectorRegistry
    ) -> None:
        self._loader = loader
        self._meter = meter
        self.waiting_images = Allowance(settings.max_waiting_images)
        self._pixels = PixelBudget(settings.max_decoding_megapixels * 10**6)
        self.decoders = FairPool("decodings", threads=4 * _DECODERS, each=_DECODERS)
        self._batcher = Batcher(self._forward)
        self._batch_sizes = Histogram(
            "wvprompt_batch_images",
            "Images in each forward pass.",
            buckets=[2**power for power in range(9)],
            registry=registry,
        )
        waiting = Gauge("wvprompt_waiting_images", "Images not yet labelled.", registry=registry)
        waiting.set_function(lambda: self.waiting_images.used)

    async def classify(
        self, caller: Caller, task: str, files: Sequence[bytes], version: int | None = None
    ) -> tuple[list[str], int]:
        """Label the image files. Return the labels, and the task's version that gave them all."""
        if len(files) > MAX_IMAGES:
            raise TooLargeError(f"A request may hold at most {MAX_IMAGES} images.")
        if not files:
            raise InvalidInputError("The request holds no image.")
        with self.waiting_images.holding(caller.account_id, len(files)):
            prompt, active = await self._loader.prompt_for(caller, task, version)
            fitted = await self._decode_all(caller, prompt.geometry, files)
            queued = self._batcher.submit(caller.account_id, [(prompt, image) for image in fitted])
            labels = await asyncio.gather(*map(asyncio.wrap_future, queued))
        self._meter.count(caller, task, active.owner_id, len(labels))
        return labels, active.number

    async def thumbnails(self, caller: Caller, files: Sequence[bytes]) -> list[NDArray[np.uint8]]:
        """Small decoded copies for a page to show, since a browser cannot read every format."""
        return await self._decode_all(caller, _THUMBNAIL, files)

    async def _decode_all(
        self, caller: Caller, geometry: Geometry, files: Sequence[bytes]
    ) -> list[NDArray[np.uint8]]:
        def decode(start: int) -> list[NDArray[np.uint8]]:
            fitted = []
            for place, file in enumerate(files[start : start + size], start + 1):
                try:
                    fitted.append(self._decode(caller, geometry, file))
                except WvpromptError as error:
                    which = f"Image {place} of {len(files)}: " if len(files) > 1 else ""
                    raise type(error)(f"{which}{error}") from error
            return fitted

        size = min(_DECODED_AT_ONCE, math.ceil(len(files) / _DECODERS))
        run = partial(self.decoders.run, caller.account_id)
        parts = [run(partial(decode, start)) for start in range(0, len(files), size)]
        if len(parts) == 1:  # The usual case, which needs no asyncio task.
            return await parts[0]
        fitted = []
        for part in await asyncio.gather(*parts, return_exceptions=True):
            if isinstance(part, BaseException):
                raise part
            fitted += part
        return fitted

    def _decode(self, caller: Caller, geometry: Geometry, file: bytes) -> NDArray[np.uint8]:
        pixels = images.pixel_count(file, side=geometry.image_side)
        with self._pixels.holding(caller.account_id, pixels):
            return geometry.prepare(file)

    def _forward(self, queries: Sequence[Query], alone: bool) -> list[str]:
        self._batch_sizes.observe(len(queries))
        return label_batch(self._loader.runtimes, queries, alone)
