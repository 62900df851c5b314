"""
A true ReLU gradient jumps at the smallest change of input. A rounded one says more about what a
change of finite size will do. The forward pass is the same either way.
"""

from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

# A pass that starts while this is set has the gradient of a rounded ReLU.
SMOOTH_GRADIENTS = ContextVar("smooth_gradients", default=False)
SHARPNESS = 6  # For each deviation of the layer's input.


def smooth_gradient(gradient: Tensor, inputs: Tensor) -> Tensor:
    deviation = inputs[:1].float().std().clamp(min=1e-6)
    return (inputs * (SHARPNESS / deviation)).sigmoid_().mul_(gradient)


class SwitchedReLU(nn.Module):
    def forward(self, inputs: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or not SMOOTH_GRADIENTS.get():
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
        return smooth_gradient(gradients[0], ctx.saved_tensors[0])
