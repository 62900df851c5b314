"""Rewrites a frozen ResNet so that it is faster, and computes the same."""

from itertools import pairwise

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from wvprompt.backbones.relu import SwitchedReLU


def rewrite(resnet: nn.Module) -> None:
    for parent in list(resnet.modules()):
        children = list(parent.named_children())
        # In timm's ResNets a BatchNorm declared right after a convolution also runs after it.
        for (name, conv), (norm_name, norm) in pairwise(children):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(parent, name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
        for name, child in children:
            if type(child) is nn.ReLU:
                setattr(parent, name, SwitchedReLU())
