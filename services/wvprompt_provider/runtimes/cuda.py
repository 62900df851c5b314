"""Replays CUDA graphs, since launching a kernel from Python takes longer than running it."""

import logging
import threading
from functools import partial

import torch
from torch import Tensor

from wvprompt.backbones.transformer import Deep
from wvprompt_provider.runtimes.base import Batch, BatchKind, Runtime

# A process may record only one graph at a time, and a runtime's graphs share their memory.
_GRAPH_LOCK = threading.Lock()
_Recorded = tuple[torch.cuda.CUDAGraph, Tensor, Deep, Tensor]  # A graph, its inputs and outputs.

log = logging.getLogger(__name__)


class CudaGraphs(Runtime):
    def __init__(self, kind: BatchKind) -> None:
        self._kind = kind
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()
        self._graphs: dict[int, _Recorded] = {}
        self._failed = False

    @torch.inference_mode()
    def __call__(self, batch: Batch, alone: bool) -> Tensor:
        count, own = len(batch), batch.stacked()
        with _GRAPH_LOCK:
            # A graph has one shape, so batches are padded to a power of two.
            if (recorded := self._recorded(1 << (count - 1).bit_length())) is None:
                return self._kind.backbone.approximate(batch.inputs, own, self._kind.pooled)
            graph, inputs, deep, outputs = recorded
            inputs[:count] = batch.inputs
            for name, tensor in own.items():
                deep[name][:count] = tensor
            graph.replay()
            return outputs[:count].clone()

    def _recorded(self, count: int) -> _Recorded | None:
        """The graph for this batch size, or None. After one recording fails, no other is tried."""
        if count not in self._graphs and not self._failed:
            try:
                # A failed recording may not switch back to this thread's own stream.
                with torch.cuda.stream(torch.cuda.current_stream()):
                    self._graphs[count] = self._record(count)
            except RuntimeError as error:
                self._failed = True
                log.warning("No CUDA graph was recorded, so passes run without one: %s", error)
        return self._graphs.get(count)

    def _record(self, count: int) -> _Recorded:
        backbone, canvas = self._kind.backbone, self._kind.canvas
        inputs = torch.zeros(count, canvas, canvas, 3, device=backbone.device).permute(0, 3, 1, 2)
        deep = {name: inputs.new_zeros(count, *shape) for name, shape in self._kind.deep}
        run = partial(backbone.approximate, inputs, deep, self._kind.pooled)
        # cuDNN and cuBLAS set themselves up in a first pass, which cannot be recorded.
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            run()
        torch.cuda.current_stream().wait_stream(self._stream)

        graph = torch.cuda.CUDAGraph()
        # Other threads go on loading prompts and preparing batches meanwhile.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            outputs = run()
        return graph, inputs, deep, outputs
