"""OpenVINO, for any backbone on a CPU. A whole pass runs without the GIL."""

import os
import warnings
from queue import SimpleQueue

import torch
from torch import Tensor, nn

from wvprompt_provider.runtimes.base import PASSES, THREADS, TRACING, Batch, BatchKind, Runtime
from wvprompt_provider.runtimes.checking import CheckFailedError
from wvprompt_provider.runtimes.samples import samples

# Otherwise OpenVINO and NNCF report their use to Intel, from their import on.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import openvino as ov


class OpenVino(Runtime):
    """Runs one image at a time, so that no image can affect another.

    Each concurrent pass has a model of its own, which runs in the caller's thread. OpenVINO's
    streams would hand each pass to another thread, and a core would often idle meanwhile.
    """

    def __init__(self, kind: BatchKind, int8: bool = False) -> None:
        batch = samples(kind, seed=0)
        config = {
            "NUM_STREAMS": 1,
            # By default OpenVINO uses fp16 on ARM, which a strong prompt can overflow.
            "INFERENCE_PRECISION_HINT": "bf16" if kind.backbone.bf16 else "f32",
            # Replicas on one machine would all pin themselves to the same cores.
            "ENABLE_CPU_PINNING": False,
        }
        self._whole: SimpleQueue[ov.InferRequest] = SimpleQueue()
        self._shared: SimpleQueue[ov.InferRequest] = SimpleQueue()
        try:
            one = _arguments(batch[:1])
            shapes = [tensor.shape for tensor in one]
            # The warnings say that the trace is valid only for this shape, which never changes.
            with TRACING, warnings.catch_warnings(action="ignore"):
                model = ov.convert_model(_Pass(kind).eval(), example_input=one, input=shapes)
            if int8:
                model = _quantised(model, batch.inputs.contiguous())
                self.max_input = float(batch.inputs.abs().max())
            for free, passes in ((self._whole, 1), (self._shared, PASSES)):
                share = config | {"INFERENCE_NUM_THREADS": THREADS // passes}
                for _ in range(passes):
                    compiled = ov.Core().compile_model(model, "CPU", share)
                    free.put(compiled.create_infer_request())
        except (RuntimeError, ov.frontend.OpConversionFailure) as error:
            raise CheckFailedError(f"OpenVINO cannot take it: {error}") from error

    def __call__(self, batch: Batch, alone: bool) -> Tensor:
        # An express pass borrows the model for lone passes, to save another copy of the weights.
        free = self._whole if alone or self._shared.empty() else self._shared
        request = free.get()
        try:
            given = ([tensor.numpy() for tensor in _arguments(one)] for one in batch.split(1))
            return torch.cat([torch.from_numpy(request.infer(arrays)[0]) for arrays in given])
        finally:
            free.put(request)


class _Pass(nn.Module):
    """The traced module. Deep tensors are inputs, so one model serves every prompt of its kind."""

    def __init__(self, kind: BatchKind) -> None:
        super().__init__()
        self.backbone, self.pooled = kind.backbone.unshared(), kind.pooled
        self.names = [name for name, _ in kind.deep]

    def forward(self, inputs: Tensor, *deep: Tensor) -> Tensor:
        outputs: Tensor = self.backbone(
            inputs, dict(zip(self.names, deep, strict=True)), self.pooled
        )
        return outputs


def _arguments(batch: Batch) -> tuple[Tensor, ...]:
    return (
        batch.inputs.contiguous(),
        *(tensor.detach().contiguous() for tensor in batch.deep[0].values()),
    )


def _quantised(model: ov.Model, images: Tensor) -> ov.Model:
    import nncf

    kinds = {node.get_friendly_name(): node.get_type_name() for node in model.get_ordered_ops()}
    products = [name for name, kind in kinds.items() if kind in ("Convolution", "MatMul")]
    attends = {"ScaledDotProductAttention", "Softmax"} & {*kinds.values()}
    return nncf.quantize(
        model,
        nncf.Dataset([one.numpy() for one in images.split(1)]),
        subset_size=len(images),
        model_type=nncf.ModelType.TRANSFORMER if attends else None,
        # Keep the first and last layers in floats. The first reads faint edges, and a mapping
        # magnifies the errors of the last.
        ignored_scope=nncf.IgnoredScope(names=[products[0], products[-1]]),
    )
