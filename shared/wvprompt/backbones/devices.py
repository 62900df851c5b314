"""Which device and arithmetic this machine offers, and how much fits on it."""

import warnings
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

MAX_GPU_BATCH = 256


@cache
def best_device() -> torch.device:
    """A CUDA GPU if a test kernel runs, else the CPU. torch lists cards too old for its kernels."""
    if torch.cuda.is_available():
        try:
            ones = torch.ones(1, 1, 3, 3, device="cuda")
            F.conv2d(ones + ones, ones).item()
            # By default a recent GPU rounds a convolution's "fp32" inputs to TF32, which moves a
            # ResNet's logits far more than a batch does. Fast passes use bf16 in any case.
            # The newer `conv.fp32_precision` says the same, but makes `torch.export` raise.
            torch.backends.cudnn.allow_tf32 = False
            return torch.device("cuda")
        except RuntimeError as error:
            warnings.warn(f"The GPU does not work, so it is left out: {error}", stacklevel=2)
    return torch.device("cpu")


def helper_device() -> torch.device | None:
    """Apple's GPU, if any. It lacks float64 and some linear algebra, so only backbones use it."""
    return torch.device("mps") if torch.backends.mps.is_available() else None


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware has bf16. Emulating it is slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def free_memory(device: torch.device) -> int:
    """Free GPU memory in bytes, including what torch has reserved but is not using."""
    spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + spare


@torch.inference_mode(False)
@torch.enable_grad()
def bytes_per_image(model: Callable[[Tensor], Tensor], canvas: int, device: torch.device) -> int:
    """How many bytes each extra image adds to what a forward pass saves for the backward pass."""

    def kept(count: int) -> int:
        saved: dict[int, Tensor] = {}

        def note(tensor: Tensor) -> Tensor:
            return saved.setdefault(id(tensor), tensor).detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            model(torch.zeros(count, 3, canvas, canvas, device=device, requires_grad=True))
        return sum(tensor.nbytes for tensor in saved.values())

    return max(1, kept(2) - kept(1))


def images_that_fit(free: int, each: int) -> int:
    """The largest power-of-two batch in a third of `free`. Gradients and smooth ReLUs need room."""
    return min(MAX_GPU_BATCH, 1 << max(0, (free // (3 * each)).bit_length() - 1))
