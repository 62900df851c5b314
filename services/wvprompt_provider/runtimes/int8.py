"""OpenVINO in eight bits. It needs no images from its operator."""

from itertools import product
from typing import Any

import numpy as np
import openvino as ov
import torch
from openvino import opset13 as ops
from torch import Tensor, nn
from torch.nn import functional as F

from wvprompt.backbones.backbone import Backbone
from wvprompt_provider.runtimes.base import Runtime
from wvprompt_provider.runtimes.resnet import Arithmetic, Network, convolution
from wvprompt_provider.runtimes.vino import OpenVino

# The calibration images stay within this. A stronger prompt would be clipped in every layer.
MAX_INPUT = 5
HEADROOM = 1.2
LIKENESS = 0.7  # About the correlation of neighbouring pixels in a layer.
_IMAGES, _SIDE, _FRAME, _NOISE = 24, 96, 13, 0.6


class Int8:
    def __init__(self, network: Network, backbone: Backbone, exact: Runtime) -> None:
        quantiser = _Quantiser(network.model, _calibration_images(backbone))
        # Never bf16 for the rest: every processor then does the sums whose accuracy was measured.
        self._quantised = OpenVino(network, torch.float32, quantiser)
        self._exact, self._classes = exact, backbone.classes

    def __call__(self, inputs: Tensor, alone: bool) -> Tensor:
        strong = inputs.abs().amax((1, 2, 3)) > MAX_INPUT
        if not strong.any():
            return self._quantised(inputs, alone)
        logits = inputs.new_empty(len(inputs), self._classes)
        for rows, runtime in ((strong, self._exact), (~strong, self._quantised)):
            if rows.any():
                logits[rows] = runtime(inputs[rows], alone)
        return logits


class _Quantiser(Arithmetic):
    """A range for each channel of a layer's input, and a step for each output's weights."""

    def __init__(self, model: Any, images: Tensor) -> None:
        self._seen: dict[nn.Module, tuple[Tensor, Tensor]] = {}
        self._bytes: dict[ov.Node, ov.Node] = {}
        self._ranges: dict[ov.Node, Tensor] = {}
        self._early = set(model.layer1.modules())
        # The stem's output holds faint edges. Rounding it would be most of the whole error.
        first = model.layer1[0]
        exact = {model.conv1, first.conv1, *(first.downsample or ())}
        convs = {part for part in model.modules() if isinstance(part, nn.Conv2d)} - exact
        hooks = [conv.register_forward_pre_hook(self._observe) for conv in convs]
        with torch.no_grad():
            model(images)
        for hook in hooks:
            hook.remove()

    def _observe(self, conv: nn.Module, given: tuple[Tensor]) -> None:
        largest = given[0].amax((0, 2, 3), keepdim=True)
        # A later channel may answer to things that no calibration image shows, so there all
        # channels get the widest range.
        least = largest.max() * (0.1 if conv in self._early else 1)
        ranges = HEADROOM * largest.clamp(min=least)
        self._seen[conv] = ranges, given[0].mean((0, 2, 3), keepdim=True)

    @torch.no_grad()
    def convolve(self, conv: nn.Conv2d, inputs: ov.Node) -> ov.Node:
        if conv not in self._seen:
            return super().convolve(conv, inputs)
        ranges, mean = self._seen[conv]
        if inputs not in self._bytes:
            zero, top = np.float32(0), np.float32(255)
            self._bytes[inputs] = ops.fake_quantize(inputs, zero, ranges.numpy(), zero, top, 256)
            self._ranges[inputs] = ranges
        # The weights take over the size of each input channel's step.
        units = ranges.view(conv.groups, -1, 1, 1) / 255
        units = units.repeat_interleave(conv.out_channels // conv.groups, 0)
        steps, scale = rounded(conv.weight * units)
        # Rounded weights shift each channel's mean output. The bias takes that back.
        lost = (conv.weight - steps * scale / units).sum((2, 3), keepdim=True)
        bias = F.conv2d(mean, lost, conv.bias, groups=conv.groups)
        stored = ops.constant(steps.to(torch.int8).numpy())
        weight = ops.multiply(ops.convert(stored, np.float32), scale.numpy())
        return convolution(conv, self._bytes[inputs], weight, bias)

    def carry(self, inputs: ov.Node) -> ov.Node:
        """From the same bytes that the block reads, so that no floats pass between blocks."""
        if inputs not in self._bytes:
            return inputs
        return ops.multiply(self._bytes[inputs], (self._ranges[inputs] / 255).numpy())


def rounded(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Whole steps, and the size of a step in each output channel."""
    # Without VNNI, the products of two neighbouring channels are added in 16 bits, which hold
    # 255 times 128. Rounding as below moves each weight by less than 1.5 steps.
    pairs = F.pad(weight, (0, 0, 0, 0, 0, weight.shape[1] % 2)).unflatten(1, (-1, 2)).sum(2)
    largest = torch.cat([weight, pairs], 1).abs().amax((1, 2, 3), keepdim=True)
    scale = largest.clamp(min=1e-12) / 125
    # Neighbouring pixels are alike, so each tap makes up for what its neighbours lost.
    steps, lost = weight / scale, F.pad(torch.zeros_like(weight), (1, 0, 1, 0))
    for y, x in product(*map(range, weight.shape[2:])):
        owed = lost[..., y + 1, x] + lost[..., y, x + 1] - LIKENESS * lost[..., y, x]
        wanted = steps[..., y, x] + LIKENESS * owed
        steps[..., y, x] = wanted.round()
        lost[..., y + 1, x + 1] = wanted - steps[..., y, x]
    return steps, scale


def _calibration_images(backbone: Backbone) -> Tensor:
    """Parts of scikit-learn's two photographs, at many zooms and tints, in frames of noise."""
    from sklearn.datasets import load_sample_images

    random, images = np.random.default_rng(0), []
    for photo in load_sample_images().images * (_IMAGES // 2):
        size = int(np.exp(random.uniform(np.log(16), np.log(len(photo)))))
        top, left = (random.integers(length - size + 1) for length in photo.shape[:2])
        part = torch.tensor(photo[top : top + size, left : left + size, random.permutation(3)])
        image = F.interpolate(part.permute(2, 0, 1)[None] / 255, _SIDE, mode="bilinear")
        noise = torch.tensor(random.normal(0, random.uniform(0, _NOISE), image.shape)).float()
        noise[..., _FRAME:-_FRAME, _FRAME:-_FRAME] = 0
        images.append(backbone.normalised(image) + noise)
    return torch.cat(images)
