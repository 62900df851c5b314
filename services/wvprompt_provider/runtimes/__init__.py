"""What runs a backbone for the provider. Labels are the library's, in fp32, whatever runs it.

A fast runtime is used at a canvas only after it has passed a check there, on this machine. The
errors that the check saw then decide which of its labels are sure. `forward` redoes the others.
"""

import logging
import threading

import torch

from wvprompt.backbones.backbone import Backbone
from wvprompt_provider.runtimes.base import Runtime
from wvprompt_provider.runtimes.checking import Checked, CheckFailedError, check
from wvprompt_provider.runtimes.cuda import CudaGraphs
from wvprompt_provider.runtimes.eager import Eager
from wvprompt_provider.settings import RuntimeName

# Each takes seconds to make and holds the weights several times. Further canvases run in torch.
MAX_CANVASES = 4
# OpenVINO takes one image at a time. Below these, torch's batches are quicker.
SMALLEST_CANVAS, SMALLEST_CANVAS_WITH_BF16 = 224, 96

log = logging.getLogger(__name__)


def supports(name: RuntimeName) -> bool:
    x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return name != "int8" or (x86 and not torch.cuda.is_available())


class Runtimes:
    def __init__(self, backbone: Backbone, name: RuntimeName = "auto") -> None:
        self.exact = Eager(backbone)
        self._backbone, self._name = backbone, name
        self._fast: dict[int, Checked | None] = {}
        self._making = threading.Lock()

    def fast(self, canvas: int) -> Checked | None:
        """The first call for a canvas takes some seconds."""
        if canvas not in self._fast:
            with self._making:
                if canvas not in self._fast:
                    self._fast[canvas] = self._checked(canvas)
        return self._fast[canvas]

    def _checked(self, canvas: int) -> Checked | None:
        if self._name == "torch" or sum(map(bool, self._fast.values())) >= MAX_CANVASES:
            return None
        try:
            runtime = self._make(canvas)
            return check(runtime, self._backbone, canvas) if runtime else None
        except CheckFailedError as error:
            log.warning("%s at %d runs in torch: %s", self._backbone.name, canvas, error)
            return None

    def _make(self, canvas: int) -> Runtime | None:
        if self._backbone.device.type == "cuda":
            return CudaGraphs(self._backbone)
        smallest = SMALLEST_CANVAS_WITH_BF16 if self._backbone.bf16 else SMALLEST_CANVAS
        if self._name == "auto" and canvas < smallest:
            return None
        from wvprompt_provider.runtimes.vino import OpenVino

        return OpenVino(self._backbone, canvas, int8=self._name == "int8")
