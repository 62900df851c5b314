"""OpenVINO, for ResNets on a CPU. A whole pass runs without Python's lock."""

import openvino as ov
import torch
from torch import Tensor

from wvprompt_provider.runtimes.base import LANES, THREADS
from wvprompt_provider.runtimes.resnet import Convolve, Network, unchanged


class OpenVino:
    def __init__(
        self, network: Network, dtype: torch.dtype, convolve: Convolve = unchanged
    ) -> None:
        core, graph = ov.Core(), network.graph(convolve)
        config = {
            "INFERENCE_NUM_THREADS": THREADS,
            # Left to choose, it takes fp16 on ARM, which a strong prompt can overflow.
            "INFERENCE_PRECISION_HINT": "bf16" if dtype == torch.bfloat16 else "f32",
            # Replicas on one machine would all pin themselves to the same cores.
            "ENABLE_CPU_PINNING": False,
        }
        self._by_streams = {
            streams: core.compile_model(graph, "CPU", config | {"NUM_STREAMS": streams})
            for streams in {1, LANES}
        }
        self._fc = network.model.fc

    @torch.inference_mode()
    def __call__(self, inputs: Tensor, alone: bool) -> Tensor:
        request = self._by_streams[1 if alone else LANES].create_infer_request()
        images = inputs.permute(0, 2, 3, 1).contiguous().numpy()
        request.start_async(images, share_inputs=True)
        request.wait()
        # The head stays in fp32, as in training: a linear mapping reads small differences.
        logits: Tensor = self._fc(torch.from_numpy(request.get_output_tensor().data).mean((2, 3)))
        return logits
