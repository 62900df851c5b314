"""A frozen convolution on a CPU, with a gradient for its input alone."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wvprompt.backbones.onednn import Direct
from wvprompt.backbones.winograd import Winograd


class Kernel:
    """Winograd's way where that pays, and otherwise the direct one."""

    def __init__(self, weight: Tensor, bias: Tensor | None, padding: int, stride: int) -> None:
        self._direct = Direct(lambda: weight, bias, padding, stride)
        suits = (padding, stride) == (1, 1) and Winograd.suits(weight)
        self._winograd = Winograd(weight, bias) if suits else None

    def __call__(self, inputs: Tensor, add: Tensor | None = None, relu: bool = False) -> Tensor:
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        if add is not None:
            add = add.contiguous(memory_format=torch.channels_last)
        if self._winograd and self._winograd.pays(inputs):
            return self._winograd(inputs, add, relu)
        return self._direct(inputs, add, relu)


class PackedConv(nn.Module):
    """Most gradients are themselves computed as convolutions, by the kernel `back`."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self._weight = weight = conv.weight.detach()
        bias = None if conv.bias is None else conv.bias.detach()
        self.size, self.stride = conv.kernel_size[0], conv.stride[0]
        self.padding = int(conv.padding[0])
        self.ahead = Kernel(weight, bias, self.padding, self.stride)
        flipped = weight.flip(2, 3).transpose(0, 1)
        self.is_stem = (conv.in_channels, self.size, self.padding, self.stride) == (3, 7, 3, 2)
        if self.is_stem:
            # Three channels leave the vector lanes empty. So give each of the four pixel phases
            # its own channels, and interleave them afterwards.
            wide = F.pad(flipped, (0, 1, 0, 1))
            phases = [wide[..., y::2, x::2] for y in (1, 0) for x in (1, 0)]
            self.back = Kernel(torch.stack(phases, 1).flatten(0, 1), None, 2, 1)
        else:
            self.back = Kernel(flipped, None, self.size - 1 - self.padding, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = _Convolve.apply(inputs, self)
        return outputs

    def input_gradient(self, shape: torch.Size, gradient: Tensor) -> Tensor:
        if self.is_stem:
            return F.pixel_shuffle(self.back(gradient), 2)[..., 2 : 2 + shape[2], 2 : 2 + shape[3]]
        if self.stride == 1:
            return self.back(gradient)
        like = torch.empty(shape, dtype=gradient.dtype, memory_format=torch.channels_last)
        result: Tensor = torch.ops.aten.convolution_backward(
            gradient, like, self._weight, None, [self.stride] * 2, [self.padding] * 2,
            [1, 1], False, [0, 0], 1, [True, False, False],
        )[0]  # fmt: skip
        return result


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, conv: PackedConv) -> Tensor:
        ctx.conv, ctx.shape = conv, inputs.shape
        return conv.ahead(inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return ctx.conv.input_gradient(ctx.shape, gradients[0]), None
