"""The backbone as training runs it. It serves any timm classifier."""

from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from wvprompt.backbones.backbone import Backbone
from wvprompt.prompting.parallel import use_threads
from wvprompt_provider.runtimes.base import LANES, THREADS


class Eager:
    def __init__(self, backbone: Backbone) -> None:
        self._forward = torch.inference_mode()(backbone.__call__)
        # Each thread keeps its count of cores, since changing it clears torch's kernel cache.
        self._whole = ThreadPoolExecutor(1, "eager", use_threads, (THREADS,))
        self._shared = ThreadPoolExecutor(LANES, "eager", use_threads, (THREADS // LANES,))

    def __call__(self, inputs: Tensor, alone: bool) -> Tensor:
        return (self._whole if alone else self._shared).submit(self._forward, inputs).result()
