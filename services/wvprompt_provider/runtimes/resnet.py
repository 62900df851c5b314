"""A timm ResNet as an OpenVINO graph. Built directly, it takes a tenth of a second."""

from typing import Any

import numpy as np
import openvino as ov
from openvino import opset13 as ops
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn

from wvprompt.backbones.frozen import fold_batch_norm

_PLAIN = (nn.Sequential, BasicBlock, Bottleneck, nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.Identity)


def is_plain(model: Any) -> bool:
    """A ResNet or ResNeXt with no deep stem, attention, blurring or other addition."""
    if type(model) is not ResNet:
        return False
    stem: list[type] = [type(model.conv1), type(model.maxpool)]
    parts = {type(part) for block in _blocks(model) for part in block.modules()}
    return stem == [nn.Conv2d, nn.MaxPool2d] and parts.issubset(_PLAIN)


def convolution(conv: nn.Conv2d, inputs: ov.Node, weight: ov.Node, bias: Tensor) -> ov.Node:
    """`conv`, with other values for its weight and bias."""
    steps = [list(part) for part in (conv.stride, conv.padding, conv.padding, conv.dilation)]
    if conv.groups == 1:
        outputs = ops.convolution(inputs, weight, *steps)
    else:
        grouped = np.array([conv.groups, -1, *conv.weight.shape[1:]])
        outputs = ops.group_convolution(inputs, ops.reshape(weight, grouped, False), *steps)
    return ops.add(outputs, bias.view(1, -1, 1, 1).numpy(force=True))


class Arithmetic:
    """How a graph computes. This one changes nothing."""

    def convolve(self, conv: nn.Conv2d, inputs: ov.Node) -> ov.Node:
        assert conv.bias is not None
        return convolution(conv, inputs, ops.constant(conv.weight.numpy(force=True)), conv.bias)

    def carry(self, inputs: ov.Node) -> ov.Node:
        """A block's inputs, on a shortcut with no convolution."""
        return inputs


class Network:
    def __init__(self, model: Any) -> None:
        fold_batch_norm(model)
        self.model = model

    def graph(self, arithmetic: Arithmetic) -> ov.Model:
        """From [n, side, side, 3], for any n and side, to the last feature map."""
        images, convolve = ops.parameter([-1, -1, -1, 3], np.float32), arithmetic.convolve
        stem = convolve(self.model.conv1, ops.transpose(images, np.array([0, 3, 1, 2])))
        pooled = ops.max_pool(ops.relu(stem), [2, 2], [1, 1], [1, 1], [1, 1], [3, 3])
        features: Any = pooled.output(0)
        for block in _blocks(self.model):
            *inner, last = _convolutions(block)
            branch = features
            for conv in inner:
                branch = ops.relu(convolve(conv, branch))
            if block.downsample is None:
                features = arithmetic.carry(features)
            else:
                (shortcut,) = _convolutions(block.downsample)
                features = convolve(shortcut, features)
            features = ops.relu(ops.add(convolve(last, branch), features))
        return ov.Model([features], [images])


def _blocks(model: Any) -> list[Any]:
    return [*model.layer1, *model.layer2, *model.layer3, *model.layer4]


def _convolutions(module: nn.Module) -> list[nn.Conv2d]:
    return [part for part in module.children() if isinstance(part, nn.Conv2d)]
