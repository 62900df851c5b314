"""Fast ways to run a backbone, which all give the same labels as plain torch in fp32.

`base` is the interface, and `eager` is plain torch. The fast runtimes are `cuda`, `vino`, and
`quantised` with its `int8_model`. They round differently, so `checking` first measures each one's
errors on this machine, with `samples`. `margins` then tells which labels lead by more than such an
error, and the provider's `forward` computes the other labels again in plain torch.
"""

import logging
import threading

import torch

from wvprompt.prompting.prompt import Prompt
from wvprompt_provider.runtimes.base import BatchKind, Runtime
from wvprompt_provider.runtimes.checking import CheckedRuntime, CheckFailedError
from wvprompt_provider.runtimes.cuda import CudaGraphs
from wvprompt_provider.runtimes.eager import Eager
from wvprompt_provider.settings import RuntimeName

# The most fast runtimes for one backbone, since each holds its own copy of the weights. Further
# kinds run in torch.
MAX_KINDS = 8
# OpenVINO takes one image at a time, so on smaller canvases torch's batches are quicker.
SMALLEST_CANVAS, SMALLEST_CANVAS_WITH_BF16 = 224, 96

log = logging.getLogger(__name__)


def supports(name: RuntimeName) -> bool:
    x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return name != "int8" or (x86 and not torch.cuda.is_available())


class Runtimes:
    def __init__(self, name: RuntimeName = "auto") -> None:
        self.exact: Runtime = Eager()
        self._name = name
        self._fast: dict[BatchKind, CheckedRuntime | None] = {}
        self._making = threading.Lock()

    def prepare(self, prompt: Prompt) -> None:
        """Set up the prompt's fast runtime and margin now, so that its first pass need not wait."""
        if prompt.geometry.rank:
            # In column-major order, `Int8Model` can take each layer's matrices without a copy.
            for tensor in prompt.deep().values():
                tensor.data = tensor.data.mT.contiguous().mT
        if fast := self.fast(BatchKind.of(prompt)):
            fast.margin(prompt)

    def fast(self, kind: BatchKind) -> CheckedRuntime | None:
        """The kind's fast runtime, if it has one. The first call for a kind takes some seconds."""
        if kind.whole:  # A fast runtime is never freed, so a whole model gets none.
            return None
        if kind not in self._fast:
            with self._making:
                if kind not in self._fast:
                    self._fast[kind] = self._checked(kind)
        return self._fast[kind]

    def _checked(self, kind: BatchKind) -> CheckedRuntime | None:
        made = [other.backbone.name for other, fast in self._fast.items() if fast]
        if self._name == "torch" or made.count(kind.backbone.name) >= MAX_KINDS:
            return None
        try:
            runtime = self._make(kind)
            return CheckedRuntime(runtime, self.exact, kind) if runtime else None
        # torch raises RuntimeError for whatever a driver refuses, as when a graph is recorded.
        except (CheckFailedError, RuntimeError) as error:
            log.warning("%s at %d runs in torch: %s", kind.backbone.name, kind.canvas, error)
            return None

    def _make(self, kind: BatchKind) -> Runtime | None:
        backbone, name = kind.backbone, self._name
        if backbone.device.type == "cuda":
            return CudaGraphs(kind)
        # Only LoRA has a tensor "up". Other deep forms redo too many labels in int8 to beat bf16.
        suits_int8 = "up" in dict(kind.deep) or (kind.deep and not backbone.bf16)
        if name == "auto" and suits_int8 and supports("int8"):
            name = "int8"
        if name == "int8" and backbone.transformer:
            from wvprompt_provider.runtimes.quantised import Quantised

            return Quantised(kind)
        smallest = SMALLEST_CANVAS_WITH_BF16 if backbone.bf16 else SMALLEST_CANVAS
        if name == "auto" and kind.canvas < smallest:
            return None
        from wvprompt_provider.runtimes.vino import OpenVino

        return OpenVino(kind, int8=name == "int8")
