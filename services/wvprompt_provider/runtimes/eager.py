"""The backbone as training runs it. It serves any timm classifier."""

from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from wvprompt.prompting.backbone import Backbone
from wvprompt_provider.runtimes.base import THREADS, use_threads


class Eager:
    def __init__(self, backbone: Backbone) -> None:
        self._forward = torch.inference_mode()(backbone.__call__)
        # Passes take turns with all the cores: changing torch's count clears its kernel cache.
        self._thread = ThreadPoolExecutor(1, "eager", use_threads, (THREADS,))

    def __call__(self, inputs: Tensor, alone: bool) -> Tensor:
        return self._thread.submit(self._forward, inputs).result()
