"""A residual block as one step each way, with its sums and ReLUs inside its convolutions."""

from typing import Any

import torch
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from wvprompt.backbones.packed import PackedConv
from wvprompt.backbones.relu import SMOOTH_GRADIENTS, SwitchedReLU, smooth_gradient

_PLAIN = {BasicBlock, Bottleneck, nn.Sequential, PackedConv, SwitchedReLU, nn.Identity}


class FusedBlock(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        self.convs = [part for part in block.children() if isinstance(part, PackedConv)]
        self.shortcut: PackedConv | None = block.downsample and block.downsample[0]

    @staticmethod
    def suits(block: Any) -> bool:
        """Convolutions and ReLUs alone, and at most one of 1 x 1 on the shortcut."""
        if type(block) not in (BasicBlock, Bottleneck):
            return False
        first = block.downsample and block.downsample[0]
        pointwise = first is None or (isinstance(first, PackedConv) and first.size == 1)
        return pointwise and {type(part) for part in block.modules()} <= _PLAIN

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = _Pass.apply(inputs, self)
        return outputs


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, block: FusedBlock) -> Tensor:
        ctx.block, ctx.smooth, ctx.shapes = block, SMOOTH_GRADIENTS.get(), []
        shortcut = block.shortcut.ahead(inputs) if block.shortcut else inputs
        gates = []
        for conv in block.convs:
            ctx.shapes.append(inputs.shape)
            # A rounded gradient needs what came before the ReLU.
            gate = conv.ahead(inputs, shortcut if conv is block.convs[-1] else None, not ctx.smooth)
            inputs = gate.relu() if ctx.smooth else gate
            gates.append(gate)
        ctx.save_for_backward(*gates)
        return inputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (first, *later), shortcut, gates = ctx.block.convs, ctx.block.shortcut, ctx.saved_tensors
        through = smooth_gradient if ctx.smooth else _true_gradient
        branch = of_sum = through(gradients[0], gates[-1])
        for conv, shape, gate in zip(later[::-1], ctx.shapes[:0:-1], gates[-2::-1], strict=True):
            branch = through(conv.input_gradient(shape, branch), gate)
        if shortcut is None:
            return first.back(branch, of_sum), None
        total = first.input_gradient(ctx.shapes[0], branch)
        total[..., :: shortcut.stride, :: shortcut.stride] += shortcut.back(of_sum)
        return total, None


def _true_gradient(gradient: Tensor, outputs: Tensor) -> Tensor:
    result: Tensor = torch.ops.aten.threshold_backward(gradient, outputs, 0)
    return result
