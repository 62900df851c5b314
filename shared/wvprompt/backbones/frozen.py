"""Rewrites a ResNet whose weights never change, so that passes through it are faster."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from wvprompt.backbones.blocks import FusedBlock
from wvprompt.backbones.packed import PackedConv
from wvprompt.backbones.relu import SwitchedReLU


def fold_batch_norm(resnet: nn.Module) -> None:
    """In timm's ResNets a BatchNorm declared right after a convolution also runs after it."""
    for parent in list(resnet.modules()):
        for (name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(parent, name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())


def switch_relus(resnet: nn.Module) -> None:
    _replace(resnet, lambda part: type(part) is nn.ReLU, lambda _: SwitchedReLU())


def pack(resnet: nn.Module) -> None:
    """For oneDNN on a CPU. It comes after the other two."""

    def packable(part: nn.Module) -> bool:
        return type(part) is nn.Conv2d and part.groups == 1 and part.dilation == (1, 1)

    _replace(resnet, packable, PackedConv)
    _replace(resnet, FusedBlock.suits, FusedBlock)


def _replace(
    model: nn.Module, suits: Callable[[nn.Module], bool], make: Callable[[Any], nn.Module]
) -> None:
    for parent in list(model.modules()):
        for name, part in list(parent.named_children()):
            if suits(part):
                setattr(parent, name, make(part))
