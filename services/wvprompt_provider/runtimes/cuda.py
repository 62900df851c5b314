"""Replays a recorded pass, since launching each kernel from Python takes longer than running it."""

import threading
from functools import lru_cache

import torch
from torch import Tensor

from wvprompt.backbones.backbone import Backbone
from wvprompt_provider.runtimes.base import Runtime

MAX_GRAPHS = 32
# A process may record only one graph at a time, and a backbone's graphs share their memory.
_TURN = threading.Lock()


class CudaGraphs(Runtime):
    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()
        self._recorded = lru_cache(MAX_GRAPHS)(self._record)

    @torch.inference_mode()
    def __call__(self, inputs: Tensor, alone: bool) -> Tensor:
        count = len(inputs)
        with _TURN:
            # A graph has one shape, so batches are padded to a power of two.
            graph, given, logits = self._recorded(1 << (count - 1).bit_length(), inputs.shape[-1])
            given[:count] = inputs
            graph.replay()
            return logits[:count].clone()

    def _record(self, count: int, canvas: int) -> tuple[torch.cuda.CUDAGraph, Tensor, Tensor]:
        given = torch.zeros(count, canvas, canvas, 3, device=self._backbone.device)
        given = given.permute(0, 3, 1, 2)
        # cuDNN and cuBLAS set themselves up in a first pass, which cannot be recorded.
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._backbone.approximate(given)
        torch.cuda.current_stream().wait_stream(self._stream)

        graph = torch.cuda.CUDAGraph()
        # Other threads go on loading prompts and preparing batches meanwhile.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            logits = self._backbone.approximate(given)
        return graph, given, logits
