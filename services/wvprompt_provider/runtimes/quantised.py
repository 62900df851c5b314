"""A transformer in int8. Images pass one at a time, so none can change another's rounding."""

import logging
import math
import threading
from collections import Counter, OrderedDict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from wvprompt.backbones.transformer import Deep
from wvprompt.prompting.batching import use_threads
from wvprompt_provider.runtimes.base import MOST_PASSES, PASSES, THREADS, Batch, BatchKind, Runtime
from wvprompt_provider.runtimes.int8_model import Floats, Int8Model, measure_channels
from wvprompt_provider.runtimes.samples import samples

# The time that an image takes in int8, as a share of its time in plain torch.
COST = 0.7
# Merging a low-rank prompt into the weights takes as long as it saves on about 500 images. So a
# prompt is merged once it gets `BUSY` of the images in a round, which is `ROUND` images long.
BUSY, ROUND = 512, 2048
MOST_MERGED = 4
# Margins are measured before the merge, so a merge may increase the error only by this factor.
_MOST_GROWTH = 1.5

log = logging.getLogger(__name__)


class Quantised(Runtime):
    """One int8 model for all prompts of a kind. A busy LoRA prompt gets a merged one of its own."""

    def __init__(self, kind: BatchKind) -> None:
        batch = samples(kind, seed=0, count=16)
        self._few, self._channels = batch[:8], measure_channels(batch)
        self._shared = Int8Model(self._few, self._channels)
        most = max(THREADS, MOST_PASSES * _cores(alone=False))
        self._threads = ThreadPoolExecutor(most, "int8", use_threads, (1,))
        self._merger = ThreadPoolExecutor(1, "merge", use_threads, (1,))
        self._lock = threading.Lock()
        # A prompt is identified by its tensor `up`. Counting by its `id` lets the tensor be freed.
        self._images: Counter[int] = Counter()
        self._in_round = 0
        self._merged: OrderedDict[Tensor, Int8Model] = OrderedDict()

    def __call__(self, batch: Batch, alone: bool) -> Tensor:
        def run(part: Batch) -> list[Floats]:
            each = zip(part.inputs.contiguous().split(1), part.deep, strict=True)
            return [self._model_for(deep)(image, deep) for image, deep in each]

        if (cores := _cores(alone)) == 1:
            outputs = run(batch)
        else:
            parts = self._threads.map(run, batch.split(math.ceil(len(batch) / cores)))
            outputs = [each for part in parts for each in part]
        return torch.from_numpy(np.concatenate(outputs))

    def is_faster(self, count: int, alone: bool, redo_rate: float) -> bool:
        """Compare costs. Here an image gets one core, but torch can use all at half efficiency."""
        return COST * max(1, _cores(alone) / (2 * count)) + redo_rate < 1

    def _model_for(self, deep: Deep) -> Int8Model:
        if (prompt := deep.get("up")) is None:
            return self._shared
        with self._lock:
            if self._in_round == ROUND:
                self._in_round, self._images = 0, Counter()
            self._in_round += 1
            if prompt in self._merged:
                self._merged.move_to_end(prompt)
                return self._merged[prompt]
            self._images[id(prompt)] += 1
            if self._images[id(prompt)] == BUSY:
                self._merger.submit(self._merge, deep)
        return self._shared

    @torch.inference_mode()
    def _merge(self, deep: Deep) -> None:
        batch = self._few.with_prompt(deep)
        wanted = batch.exact_outputs()

        def errors(model: Int8Model) -> Tensor:
            found = np.concatenate(
                [model(image, deep) for image in batch.inputs.contiguous().split(1)]
            )
            sizes: Tensor = (torch.from_numpy(found) - wanted).norm(dim=1)
            return sizes

        try:
            model = Int8Model(batch, self._channels, merged=True)
            # The median, because one image's error can halve or double by chance.
            if not (errors(model) / errors(self._shared)).median() <= _MOST_GROWTH:
                log.info("A busy prompt was not merged, since it would round worse.")
                model = self._shared
        except RuntimeError as failure:
            log.warning("A busy prompt was not merged: %s", failure)
            model = self._shared
        with self._lock:
            self._merged[deep["up"]] = model
            if len(self._merged) > MOST_MERGED:
                self._merged.popitem(last=False)


def _cores(alone: bool) -> int:
    return THREADS if alone else THREADS // PASSES
