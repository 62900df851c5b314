"""`images.fit` in ONNX, exact to the byte, since a probe's answer can turn on a tiny change.

ONNX's own Resize rounds differently from Pillow. The functions below are compiled, never called.
"""

# mypy: ignore-errors

import onnx
from onnxscript import DOUBLE, INT32, INT64, UINT8, ir, optimizer, script
from onnxscript import opset20 as op

from wvprompt.formats.geometry import Geometry
from wvprompt.images import PADDING

OPSET = op.version
# The first version with this opset. torch writes a later one, which ONNX Runtime 1.17 refuses.
IR_VERSION = 9
# Pillow's filter weights are fixed-point integers, in which this value stands for 1.
_ONE = 2**22
_HALF, _PADDING = _ONE // 2, PADDING * _ONE


def fitting(geometry: Geometry) -> onnx.ModelProto:
    window = _trimmed if geometry.crop else _WINDOWS[geometry.fit]
    image_side, resized_side = geometry.image_side, geometry.resized_side
    is_bicubic = int(geometry.bicubic)

    @script(default_opset=op)
    def fit(image: UINT8["n", "height", "width", 3]) -> UINT8["n", None, None, 3]:  # noqa: F821
        side = op.Constant(value_int=image_side)
        resized, cubic = op.Constant(value_int=resized_side), op.Constant(value_int=is_bicubic)
        start, length, size, offset = window(op.Shape(image, start=1, end=3), side, resized)
        rows, row_weights, row_bias = _taps(start[0], length[0], size[0], offset[0], side, cubic)
        columns, weights, bias = _taps(start[1], length[1], size[1], offset[1], side, cubic)
        # Pillow rounds after each axis, and does the height first if that shrinks far more.
        shrinks = length - size
        if shrinks[0] > op.Max(2 * shrinks[1], 0):
            half = _filter(op.Transpose(image, perm=[1, 2, 0, 3]), rows, row_weights, row_bias)
            fitted = op.Transpose(_filter(half, columns, weights, bias), perm=[2, 0, 1, 3])
        else:
            half = _filter(op.Transpose(image, perm=[2, 1, 0, 3]), columns, weights, bias)
            fitted = op.Transpose(_filter(half, rows, row_weights, row_bias), perm=[2, 1, 0, 3])
        return fitted

    model = optimizer.optimize(ir.from_proto(fit.to_model_proto(ir_version=IR_VERSION)))
    # Prefix names to avoid the backbone's. `onnx.compose.add_prefix` breaks the If branches.
    named = [value for graph in model.graphs() for value in graph.initializers.values()]
    named += [each for node in model.graph.all_nodes() for each in (node, *node.outputs)]
    for each in named:
        each.name = f"fit.{each.name}"
    return ir.to_proto(model)


@script(default_opset=op)
def _taps(start, length, size, offset, side, cubic):
    """For each output position on one axis: the pixels that it reads, their weights, a bias."""
    places = op.Unsqueeze(op.Range(0, side, 1) + offset, [1])
    scale = op.Cast(length, to=DOUBLE.dtype) / op.Cast(size, to=DOUBLE.dtype)
    stretch = op.Max(scale, 1.0)
    reach = stretch * op.Cast(cubic + 1, to=DOUBLE.dtype)
    centres = (op.Cast(places, to=DOUBLE.dtype) + 0.5) * scale
    count = 2 * op.Cast(op.Ceil(reach), to=INT64.dtype) + 1
    read = op.Cast(op.Floor(centres - reach + 0.5), to=INT64.dtype) + op.Range(0, count, 1)
    distances = op.Abs(op.Cast(read, to=DOUBLE.dtype) - centres + 0.5) * (1.0 / stretch)
    inside = (places >= 0) & (places < size)
    used = op.Cast(inside & (read >= 0) & (read < length), to=DOUBLE.dtype)
    # Keys' kernel at a = -0.5.
    near = (1.5 * distances - 2.5) * distances * distances + 1.0
    far = (((distances - 5.0) * distances + 8.0) * distances - 4.0) * -0.5
    keys = op.Where(distances < 1.0, near, far * op.Cast(distances < 2.0, to=DOUBLE.dtype))
    weights = used * op.Where(cubic > 0, keys, op.Max(1.0 - distances, 0.0))
    shares = weights / op.Max(op.ReduceSum(weights, [1]), 1e-9)
    bias = op.Cast(op.Not(inside), to=INT32.dtype) * _PADDING + _HALF
    return (
        start + op.Clip(read, 0, length - 1),
        op.Unsqueeze(
            op.Cast(op.Sign(shares) * op.Floor(op.Abs(shares) * _ONE + 0.5), to=INT32.dtype), [1]
        ),
        op.Unsqueeze(bias, [1]),
    )


@script(default_opset=op)
def _filter(pixels, read, weights, bias):
    """Resizes the first axis of [a, b, n, 3], and gives [b, side, n, 3]."""
    near = op.Cast(op.Gather(op.Flatten(pixels), read), to=INT32.dtype)
    levels = op.Max(op.Min((op.MatMul(weights, near) + bias) / _ONE, 255), 0)
    resized = op.Cast(levels, to=UINT8.dtype)
    shape = op.Concat(op.Shape(read, end=1), op.Shape(pixels, start=1), axis=0)
    return op.Transpose(op.Reshape(resized, shape), perm=[1, 0, 2, 3])


@script(default_opset=op)
def _rounded(above, below):
    """Divide and round, with ties to the even number, as in Python."""
    quotient = op.Cast(above, to=DOUBLE.dtype) / op.Cast(below, to=DOUBLE.dtype)
    return op.Cast(op.Round(quotient), to=INT64.dtype)


# Each window function below returns four (height, width) pairs: the start and the length of the
# region to resize, its size after resizing, and where in the result the output square begins.


@script(default_opset=op)
def _squashed(shape, side, resized):
    return shape * 0, shape + 0, shape * 0 + side, shape * 0


@script(default_opset=op)
def _cropped(shape, side, resized):
    length = shape * 0 + op.ReduceMin(shape)
    return (shape - length) / 2, length, shape * 0 + side, shape * 0


@script(default_opset=op)
def _padded(shape, side, resized):
    size = op.Max(side * shape / op.ReduceMax(shape), 1)
    return shape * 0, shape + 0, size, -((side - size) / 2)


@script(default_opset=op)
def _trimmed(shape, side, resized):
    short = op.ReduceMin(shape)
    length = op.Min(shape, 8 * short)
    size = resized * length / short
    two = op.Constant(value_int=2)
    return _rounded(shape - length, two), length, size, _rounded(size - side, two)


_WINDOWS = {"squash": _squashed, "crop": _cropped, "pad": _padded}
