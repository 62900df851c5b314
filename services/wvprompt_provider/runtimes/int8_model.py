"""A transformer's pass for one image on ONNX Runtime, with its blocks' linear layers in int8.

Those layers are ONNX Runtime's DynamicQuantizeMatMul, which is quick even with AVX2 alone. It
scales each input to its own range, so no prompt can make a value clip.
"""

import io
import os
import warnings
from itertools import accumulate, pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from wvprompt.backbones.backbone import Backbone
from wvprompt.backbones.transformer import Deep, linear_layers
from wvprompt_provider.runtimes.base import TRACING, Batch, BatchKind

# Otherwise ONNX Runtime reports its use to Microsoft, from its import on.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

Floats = NDArray[np.float32]


class Channels(NamedTuple):
    """The standard deviation and the mean of each input channel of a linear layer."""

    std: Tensor
    mean: Tensor


@torch.no_grad()
def measure_channels(batch: Batch) -> list[Channels]:
    """Measure the inputs of each linear layer in turn, with no prompt applied."""
    backbone, found = batch.kind.backbone.unshared(), []
    for linear in _linears(backbone):
        linear.register_forward_pre_hook(
            lambda _, given: found.append(Channels(*torch.std_mean(given[0], (0, 1))))
        )
    backbone(batch.inputs)
    return found


def _linears(backbone: Backbone) -> list[nn.Linear]:
    assert backbone.transformer
    blocks = backbone.model.blocks[: backbone.transformer.layers]
    return [linear for block in blocks for linear in linear_layers(block)]


class Int8Model:
    """A model that takes any prompt's tensors as inputs. If `merged`, `example`'s are built in."""

    def __init__(self, example: Batch, channels: list[Channels], merged: bool = False) -> None:
        self._columns = _columns(example.kind)
        self._merged = merged
        deep = example.deep[0]
        given = {name: torch.from_numpy(array) for name, array in self._feed(deep).items()}
        traced = _Pass(example.kind, channels, list(given), self._matrices(deep) if merged else [])
        file = io.BytesIO()
        # The warnings say that the trace is valid only for these shapes, which never change.
        with TRACING, warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                traced.eval(),
                (example.inputs[:1].contiguous(), *given.values()),
                file,  # type: ignore[arg-type]
                input_names=["image", *given],
                opset_version=20,
                # The newer exporter patches torch for every thread, and other threads are serving.
                dynamo=False,
            )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            file.getvalue(), options, ["CPUExecutionProvider"]
        )

    def __call__(self, image: Tensor, deep: Deep) -> Floats:
        outputs: Floats
        [outputs] = self._session.run(None, {"image": image.numpy(), **self._feed(deep)})
        return outputs

    def _feed(self, deep: Deep) -> dict[str, Floats]:
        if self._merged:
            return {}
        if "up" not in deep:
            return {name: tensor.numpy(force=True) for name, tensor in deep.items()}
        return {f"matrix.{place}": matrix for place, matrix in enumerate(self._matrices(deep))}

    def _matrices(self, deep: Deep) -> list[Floats]:
        """Each linear layer's LoRA `down` and `up`, transposed. See `Runtimes.prepare`."""
        down, up = (deep[name].numpy(force=True).swapaxes(1, 2) for name in ("down", "up"))
        return [
            np.ascontiguousarray(matrix)
            for downs, ups in zip(down, up, strict=True)
            for reads, gives in self._columns
            for matrix in (downs[reads], ups[gives])
        ]


def _columns(kind: BatchKind) -> list[tuple[slice, ...]]:
    """Which columns of a block's `down` and `up` belong to each of its linear layers."""
    assert kind.backbone.transformer
    sizes = kind.backbone.transformer.linear_sizes
    each = ([*starmap(slice, pairwise(accumulate(part, initial=0)))] for part in sizes)
    return list(zip(*each, strict=True))


class _Pass(nn.Module):
    """The module that is exported. `merged` holds LoRA matrices to add to the weights, if any."""

    def __init__(
        self, kind: BatchKind, channels: list[Channels], names: list[str], merged: list[Floats]
    ) -> None:
        super().__init__()
        self.backbone, self.pooled, self.names = kind.backbone.unshared(), kind.pooled, names
        paths = {part: path for path, part in self.backbone.named_modules()}
        self.linears: list[_Linear] = []
        for place, linear in enumerate(_linears(self.backbone)):
            weight: Tensor = linear.weight
            if merged:
                down, up = map(torch.from_numpy, merged[2 * place : 2 * place + 2])
                weight = weight + up @ down.T
            self.linears.append(_Linear(weight, linear.bias, channels[place]))
            self.backbone.set_submodule(paths[linear], self.linears[-1])

    def forward(self, image: Tensor, *tensors: Tensor) -> Tensor:
        deep = dict(zip(self.names, tensors, strict=True))
        if "matrix.0" in deep:
            for place, linear in enumerate(self.linears):
                linear.low_rank = tensors[2 * place : 2 * place + 2]
            deep = {}
        outputs: Tensor = self.backbone(image, deep, self.pooled)
        return outputs


class _Linear(nn.Module):
    """A linear layer with int8 weights. `low_rank` holds a prompt's two LoRA matrices, if any.

    A few input channels are far larger than the rest, and would leave the others few of the 256
    levels. So part of their size moves into the weights, as in SmoothQuant (Xiao et al., 2023).
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, channels: Channels) -> None:
        super().__init__()
        std = channels.std.clamp(min=0.05 * float(channels.std.mean()) + 1e-12)
        smoothing = (std / weight.square().mean(0).sqrt().clamp(min=1e-6)).sqrt()
        integers, scales = in_int8(weight * smoothing)
        # The bias makes up for what rounding changes in the layer's mean output.
        bias = F.linear(channels.mean, weight - integers * scales[:, None] / smoothing, bias)
        self.out_features, self.input_scale = len(weight), 1 / smoothing
        self.constants = integers.T.contiguous(), scales, integers.new_zeros(len(weight)), bias
        self.low_rank: tuple[Tensor, ...] = ()

    def forward(self, tokens: Tensor) -> Tensor:
        outputs: Tensor = _Product.apply(tokens * self.input_scale, *self.constants)
        if not self.low_rank:
            return outputs
        down, up = self.low_rank
        return torch.addmm(outputs.squeeze(0), tokens.squeeze(0) @ down, up.T).unsqueeze(0)


def in_int8(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Quantise a weight, and return the integers and the scale of each row.

    AVX2 adds neighbouring products in 16 bits, so the sum of each pair of weights must fit int8.
    """
    pairs = F.pad(weight, (0, weight.shape[1] % 2)).unflatten(1, (-1, 2)).sum(2)
    scales = torch.cat([weight, pairs], 1).abs().amax(1).clamp(min=1e-12) / 127
    return (weight / scales[:, None]).round().to(torch.int8), scales


class _Product(torch.autograd.Function):
    """An int8 product. Tracing runs `forward`, and exports the operator of `symbolic` instead."""

    @staticmethod
    def forward(_: Any, tokens: Tensor, *constants: Tensor) -> Tensor:
        integers, scales, _zeros, bias = constants
        return F.linear(tokens, (integers * scales).T, bias)

    @staticmethod
    def symbolic(graph: Any, tokens: Any, *constants: Any) -> Any:
        sizes = [*tokens.type().sizes()[:-1], *constants[-1].type().sizes()]
        product = graph.op("com.microsoft::DynamicQuantizeMatMul", tokens, *constants)
        return product.setType(tokens.type().with_sizes(sizes))
