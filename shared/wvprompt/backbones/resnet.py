"""Rewrites a ResNet whose weights never change."""

from itertools import pairwise

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from wvprompt.backbones.relu import SwitchedReLU


def fold_batch_norm(resnet: nn.Module) -> None:
    """In timm's ResNets a BatchNorm declared right after a convolution also runs after it."""
    for parent in list(resnet.modules()):
        for (name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(parent, name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())


def switch_relus(resnet: nn.Module) -> None:
    for parent in list(resnet.modules()):
        for name, part in list(parent.named_children()):
            if type(part) is nn.ReLU:
                setattr(parent, name, SwitchedReLU())
