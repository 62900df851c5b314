"""The library's own pass, in fp32."""

from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from wvprompt.backbones.backbone import Backbone
from wvprompt.prompting.batching import use_threads
from wvprompt_provider.runtimes.base import PASSES, THREADS, Runtime


class Eager(Runtime):
    def __init__(self, backbone: Backbone) -> None:
        self._forward = torch.inference_mode()(backbone.__call__)
        # Each thread keeps its count of cores, since changing it clears torch's kernel cache.
        self._whole = ThreadPoolExecutor(1, "eager", use_threads, (THREADS,))
        self._shared = ThreadPoolExecutor(PASSES, "eager", use_threads, (THREADS // PASSES,))

    def __call__(self, inputs: Tensor, alone: bool) -> Tensor:
        pool = self._whole if alone else self._shared
        logits: Tensor = pool.submit(self._forward, inputs).result()
        return logits
