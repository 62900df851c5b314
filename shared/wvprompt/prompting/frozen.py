"""Rewrites a ResNet whose weights never change, so that passes through it are faster."""

from contextvars import ContextVar
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from wvprompt.prompting.winograd import Winograd


def fold_batch_norm(resnet: nn.Module) -> None:
    """In timm's ResNets a BatchNorm declared right after a convolution also runs after it."""
    for parent in list(resnet.modules()):
        for (name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(parent, name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())


def pack_convolutions(resnet: nn.Module) -> None:
    """For oneDNN on a CPU, which otherwise lays every weight out again on every call."""
    for parent in list(resnet.modules()):
        for name, conv in list(parent.named_children()):
            if type(conv) is nn.Conv2d and conv.groups == 1 and conv.dilation == (1, 1):
                setattr(parent, name, PackedConv(conv))


# While this is set, the gradient through each ReLU is that of a rounded one. See `smooth_relus`.
SMOOTH_GRADIENTS = ContextVar("smooth_gradients", default=False)


def smooth_relus(resnet: nn.Module) -> None:
    """
    A true ReLU gradient jumps at the smallest change of input. A rounded one says more about
    what a change of finite size will do. The forward pass is the same either way.
    """
    for parent in list(resnet.modules()):
        for name, relu in list(parent.named_children()):
            if type(relu) is nn.ReLU:
                setattr(parent, name, _SwitchedReLU())


class _SwitchedReLU(nn.Module):
    def forward(self, inputs: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or not SMOOTH_GRADIENTS.get():
            return inputs.relu_()
        outputs: Tensor = _SmoothReLU.apply(inputs)
        return outputs


class _SmoothReLU(torch.autograd.Function):
    SHARPNESS = 6  # For each deviation of the layer's input.

    @staticmethod
    def forward(ctx: Any, inputs: Tensor) -> Tensor:
        ctx.save_for_backward(inputs)
        return inputs.relu()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        inputs: Tensor = ctx.saved_tensors[0]
        deviation = inputs[:1].float().std().clamp(min=1e-6)
        return (inputs * (_SmoothReLU.SHARPNESS / deviation)).sigmoid_().mul_(gradients[0])


class _Kernel:
    def __init__(self, weight: Tensor, bias: Tensor | None, padding: int, stride: int) -> None:
        self.weight, self.bias = weight.contiguous(memory_format=torch.channels_last), bias
        self.shape = ([padding] * 2, [stride] * 2, [1, 1], 1)
        self.packed: Tensor | None = None
        suits = (weight.dtype, weight.shape[-1], padding, stride) == (torch.float32, 3, 1, 1)
        self.winograd = Winograd(self.weight, bias) if suits else None

    def __call__(self, inputs: Tensor) -> Tensor:
        if self.winograd and self.winograd.pays(inputs):
            return self.winograd(inputs)
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        if self.packed is None:
            self.packed = torch.ops.mkldnn._reorder_convolution_weight(
                self.weight, *self.shape, list(inputs.shape)
            )
        outputs: Tensor = torch.ops.mkldnn._convolution_pointwise(
            inputs, self.packed, self.bias, *self.shape, "none", [], ""
        )
        return outputs


class PackedConv(nn.Module):
    """A convolution with a gradient for its input alone, itself computed as a convolution."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        weight = conv.weight.detach()
        bias = None if conv.bias is None else conv.bias.detach()
        size, self.padding, self.stride = conv.kernel_size[0], int(conv.padding[0]), conv.stride[0]
        self.ahead = _Kernel(weight, bias, self.padding, self.stride)
        flipped = weight.flip(2, 3).transpose(0, 1)
        self.is_stem = (conv.in_channels, size, self.padding, self.stride) == (3, 7, 3, 2)
        if self.is_stem:
            # Three channels leave the vector lanes empty. So give each of the four pixel phases
            # its own channels, and interleave them afterwards.
            wide = F.pad(flipped, (0, 1, 0, 1))
            phases = [wide[..., y::2, x::2] for y in (1, 0) for x in (1, 0)]
            self.back = _Kernel(torch.stack(phases, 1).flatten(0, 1), None, 2, 1)
        else:
            self.back = _Kernel(flipped, None, size - 1 - self.padding, 1)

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
            gradient, like, self.ahead.weight, None, [self.stride] * 2, [self.padding] * 2,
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
