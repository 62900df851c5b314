"""A ReLU whose gradient can be made smooth, for optimising images. Its output never changes.

The true gradient jumps at the smallest change of input, so it says little about a large step.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

_SMOOTH = ContextVar("smooth_gradients", default=False)
SHARPNESS = 6  # The sigmoid's slope, per standard deviation of the layer's input.


@contextmanager
def smooth_gradients() -> Iterator[None]:
    """Use a sigmoid as each ReLU's gradient, for forward passes made inside this block."""
    token = _SMOOTH.set(True)
    try:
        yield
    finally:
        _SMOOTH.reset(token)


class SwitchedReLU(nn.Module):
    def forward(self, inputs: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or not _SMOOTH.get():
            return inputs.relu_()
        outputs: Tensor = _SmoothReLU.apply(inputs)
        return outputs


class _SmoothReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor) -> Tensor:
        ctx.save_for_backward(inputs)
        return inputs.relu()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        inputs: Tensor = ctx.saved_tensors[0]
        deviation = inputs[:1].float().std().clamp(min=1e-6)
        return (inputs * (SHARPNESS / deviation)).sigmoid_().mul_(gradients[0])
