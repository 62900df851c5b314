"""OpenVINO, for any backbone on a processor. A whole pass runs without Python's lock."""

import os
import warnings
from queue import SimpleQueue

import torch
from torch import Tensor

from wvprompt.backbones.backbone import Backbone, pretrained
from wvprompt_provider.runtimes.base import PASSES, THREADS, Runtime
from wvprompt_provider.runtimes.checking import CheckFailedError
from wvprompt_provider.runtimes.samples import sample_inputs

# Otherwise OpenVINO and NNCF report their use to Intel, from their import on.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import openvino as ov


class OpenVino(Runtime):
    """
    It takes one image at a time, so no image can meet another. Each pass at once has a model of
    its own, which runs in the caller's thread. OpenVINO's streams would hand each pass to another
    thread, and a core would often idle meanwhile.
    """

    def __init__(self, backbone: Backbone, canvas: int, int8: bool = False) -> None:
        samples = sample_inputs(backbone, canvas, seed=0).contiguous()
        config = {
            "NUM_STREAMS": 1,
            # Left to choose, it takes fp16 on ARM, which a strong prompt can overflow.
            "INFERENCE_PRECISION_HINT": "bf16" if backbone.bf16 else "f32",
            # Replicas on one machine would all pin themselves to the same cores.
            "ENABLE_CPU_PINNING": False,
        }
        self._free: dict[int, SimpleQueue[ov.InferRequest]] = {}
        try:
            one, stock = samples[:1], pretrained(backbone.name)
            # They say that the trace holds for this shape alone, which is all that it gets.
            with warnings.catch_warnings(action="ignore"):
                model = ov.convert_model(stock, example_input=one, input=one.shape)
            if int8:
                model, self.max_input = _quantised(model, samples), float(samples.abs().max())
            for passes in {1, PASSES}:
                self._free[passes] = SimpleQueue()
                share = config | {"INFERENCE_NUM_THREADS": THREADS // passes}
                for _ in range(passes):
                    compiled = ov.Core().compile_model(model, "CPU", share)
                    self._free[passes].put(compiled.create_infer_request())
        except (RuntimeError, ov.frontend.OpConversionFailure) as error:
            raise CheckFailedError(f"OpenVINO cannot take it: {error}") from error

    def __call__(self, inputs: Tensor, alone: bool) -> Tensor:
        free = self._free[1 if alone else PASSES]
        request = free.get()
        try:
            images = inputs.contiguous().split(1)
            return torch.cat([torch.from_numpy(request.infer(one.numpy())[0]) for one in images])
        finally:
            free.put(request)


def _quantised(model: ov.Model, samples: Tensor) -> ov.Model:
    import nncf

    kinds = {node.get_friendly_name(): node.get_type_name() for node in model.get_ordered_ops()}
    products = [name for name, kind in kinds.items() if kind in ("Convolution", "MatMul")]
    attends = {"ScaledDotProductAttention", "Softmax"} & {*kinds.values()}
    return nncf.quantize(
        model,
        nncf.Dataset([one.numpy() for one in samples.split(1)]),
        subset_size=len(samples),
        model_type=nncf.ModelType.TRANSFORMER if attends else None,
        # The first reads faint edges, and the last gives differences that a mapping magnifies.
        ignored_scope=nncf.IgnoredScope(names=[products[0], products[-1]]),
    )
