"""The start-up check for a process that must run on a GPU."""

import warnings

import torch

from wvprompt.backbones.devices import best_device
from wvprompt.errors import UnavailableError


def require_gpu() -> None:
    """Raise unless a GPU works. Without one, the process would look healthy but run far slower."""
    # torch says why it cannot use a card only in a warning.
    with warnings.catch_warnings(record=True, action="always") as causes:
        if best_device().type == "cuda":
            return
    said = "".join(f" {str(cause.message).strip()}" for cause in causes or ())
    needs = "This build of torch has no CUDA."
    if cuda := torch.version.cuda:
        needs = (
            f"This torch has CUDA {cuda}. CUDA 13 needs NVIDIA's driver 580 or later, and a card "
            "of compute capability 7.5 or more."
        )
    raise UnavailableError(
        f"WVPROMPT_REQUIRE_GPU is set, and no GPU can be used. {needs} Give the container a "
        f"GPU, or set WVPROMPT_REQUIRE_GPU=false to run on the processor.{said}"
    )
