"""What runs a backbone for the provider. Each kind is one file, and `load_runtime` chooses."""

import os

import torch

from wvprompt.backbones.backbone import Backbone, pretrained
from wvprompt.formats.backbone_names import SHORT_NAMES
from wvprompt_provider.runtimes.base import Runtime
from wvprompt_provider.runtimes.cuda import CudaGraphs
from wvprompt_provider.runtimes.eager import Eager
from wvprompt_provider.settings import RuntimeName

# Otherwise OpenVINO reports its import to Intel. Every module here that imports it runs after this.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
# Those on which int8 has been measured to cost under half a point. See docs/performance.md.
INT8_BY_DEFAULT = {SHORT_NAMES["rn18"], SHORT_NAMES["rn50"]}


def supports(name: RuntimeName) -> bool:
    x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return name != "int8" or (x86 and not torch.cuda.is_available())


def load_runtime(backbone: Backbone, name: RuntimeName = "auto") -> Runtime:
    if name == "torch":
        return Eager(backbone)
    if backbone.device.type == "cuda":
        return CudaGraphs(backbone)

    from wvprompt_provider.runtimes import int8, resnet, vino

    model = pretrained(backbone.name)
    if not resnet.is_plain(model):
        return Eager(backbone)
    network = resnet.Network(model)
    exact = vino.OpenVino(network, backbone.dtype)
    proven = name == "auto" and supports("int8") and backbone.name in INT8_BY_DEFAULT
    return int8.Int8(network, backbone, exact) if proven or name == "int8" else exact
