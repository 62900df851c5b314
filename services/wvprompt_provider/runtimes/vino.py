"""OpenVINO, for ResNets on a CPU. A whole pass runs without Python's lock."""

from queue import SimpleQueue

import openvino as ov
import torch
from torch import Tensor

from wvprompt_provider.runtimes.base import LANES, THREADS
from wvprompt_provider.runtimes.resnet import Arithmetic, Network


class OpenVino:
    """
    Each lane has a model of its own, which runs in the caller's thread. OpenVINO's streams would
    hand each pass to another thread, and a core would often idle meanwhile.
    """

    def __init__(
        self, network: Network, dtype: torch.dtype, arithmetic: Arithmetic | None = None
    ) -> None:
        core, graph = ov.Core(), network.graph(arithmetic or Arithmetic())
        config = {
            "NUM_STREAMS": 1,
            # Left to choose, it takes fp16 on ARM, which a strong prompt can overflow.
            "INFERENCE_PRECISION_HINT": "bf16" if dtype == torch.bfloat16 else "f32",
            # Replicas on one machine would all pin themselves to the same cores.
            "ENABLE_CPU_PINNING": False,
        }
        self._free: dict[int, SimpleQueue[ov.InferRequest]] = {}
        for lanes in {1, LANES}:
            self._free[lanes] = SimpleQueue()
            for _ in range(lanes):
                share = config | {"INFERENCE_NUM_THREADS": THREADS // lanes}
                self._free[lanes].put(
                    core.compile_model(graph, "CPU", share).create_infer_request()
                )
        self._fc = network.model.fc

    @torch.inference_mode()
    def __call__(self, inputs: Tensor, alone: bool) -> Tensor:
        images = inputs.permute(0, 2, 3, 1).contiguous().numpy()
        free = self._free[1 if alone else LANES]
        request = free.get()
        try:
            features = request.infer(images, share_inputs=True, share_outputs=True)[0]
            # The head stays in fp32, as in training: a linear mapping reads small differences.
            logits: Tensor = self._fc(torch.from_numpy(features).mean((2, 3)))
            return logits
        finally:
            free.put(request)
