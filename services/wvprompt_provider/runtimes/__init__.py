"""What runs a backbone for the provider. Each kind is one file, and `load_runtime` chooses."""

import os

import torch

from wvprompt.prompting.backbone import Backbone, pretrained
from wvprompt_provider.runtimes.base import Runtime
from wvprompt_provider.runtimes.cuda import CudaGraphs
from wvprompt_provider.runtimes.eager import Eager
from wvprompt_provider.settings import RuntimeName

# Otherwise OpenVINO reports its import to Intel. Every module here that imports it runs after this.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"


def supports(name: RuntimeName) -> bool:
    """Without VNNI, sums of eight-bit products overflow."""
    return name != "int8" or (torch.cpu._is_vnni_supported() and not torch.cuda.is_available())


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
    x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if name == "auto" and x86 and backbone.dtype == torch.float32:
        # torch's Winograd convolutions are faster under load, but in a lone pass its threads
        # spin whenever other work takes one of their cores.
        loaded = Eager(backbone)
        return lambda inputs, alone: (exact if alone else loaded)(inputs, alone)
    return int8.Int8(network, backbone, exact) if name == "int8" else exact
