"""Every way in which a file's bytes could be one of a prompt's parameters."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from wvprompt.errors import TooLargeError
from wvprompt.formats.prompt_file import MAX_MAGNITUDE
from wvprompt.tracing.containers import RawTensor

_MAX_VALUES = 2**26  # The most values in all the candidates for one parameter together.
_SAMPLE = 997  # How many of a layer's weights are compared to identify it.
_FURTHEST = 0.7  # The largest distance, relative to a layer's norm. Unrelated layers are at 1.4.

K = TypeVar("K", bound=Hashable)
_Bytes = NDArray[np.uint8]


class _Format(NamedTuple):
    bits: int
    decode: Callable[[_Bytes], NDArray[Any]]
    scaled: bool = True  # Whether each row needs a scale, which the file keeps somewhere else.


def _as(kind: str) -> Callable[[_Bytes], NDArray[Any]]:
    return lambda data: data.view(kind)


def _float8_e4m3(data: _Bytes) -> NDArray[Any]:
    """Decode by moving the bits into a float16, which makes each value 256 times too small."""
    wide = data.astype(np.uint16)
    return ((wide & 0x80) << 8 | (wide & 0x7F) << 7).view(np.float16)


def _nibbles(flip: int, data: _Bytes) -> NDArray[Any]:
    """Unpack 4-bit values, low half first as in ONNX. `flip=8` adds 8 to each signed value."""
    return np.column_stack([data & 15, data >> 4]).ravel() ^ flip


_FORMATS = {
    "float32": _Format(32, _as("<f4"), False),
    "float64": _Format(64, _as("<f8"), False),
    "float16": _Format(16, _as("<f2"), False),
    "bfloat16": _Format(16, lambda d: (d.view("<u2").astype("<u4") << 16).view("<f4"), False),
    "float8_e4m3": _Format(8, _float8_e4m3),
    "float8_e5m2": _Format(8, lambda data: (data.astype("<u2") << 8).view("<f2")),
    **{f"int{8 * size}": _Format(8 * size, _as(f"<i{size}")) for size in (1, 2, 4, 8)},
    "uint8": _Format(8, _as("u1")),
    "int4": _Format(4, partial(_nibbles, 8)),
    "uint4": _Format(4, partial(_nibbles, 0)),
}


class Match(BaseModel):
    """The file's tensor that was read as one of the prompt's parameters."""

    parameter: str
    tensor: str
    number_format: str
    transposed: bool
    misfit: float = Field(
        description="The share of its deviation that the owner's values and code vectors leave."
    )


class Candidate(NamedTuple):
    tensor: str
    number_format: str
    transposed: bool
    scaled: bool
    values: NDArray[np.floating]

    def is_called(self, parameter: str) -> bool:
        return self.tensor.rpartition(".")[2] == parameter

    def match(self, parameter: str, misfit: float) -> Match:
        return Match(
            parameter=parameter,
            tensor=self.tensor,
            number_format=self.number_format,
            transposed=self.transposed,
            misfit=round(misfit, 3),
        )


def possible_sizes(raws: Sequence[RawTensor]) -> set[int]:
    """How many values each tensor would hold, in each format."""
    lengths = {8 * len(raw.data) for raw in raws}
    return {n // kind.bits for n in lengths for kind in _FORMATS.values() if not n % kind.bits}


def candidates(
    raws: Sequence[RawTensor], shape: tuple[int, ...], floats: bool = False
) -> list[Candidate]:
    """Read `raws` as `shape` in each format and order. `floats` skips formats that need a scale."""
    size, found = math.prod(shape), list[Candidate]()
    for name, kind in _FORMATS.items():
        for raw in raws:
            if len(raw.data) != math.ceil(size * kind.bits / 8) or (floats and kind.scaled):
                continue
            if len(found) * size > _MAX_VALUES:
                raise TooLargeError("This file has too many tensors of the prompt's size to trace.")
            with np.errstate(all="ignore"):  # The wrong format gives any number at all.
                values = kind.decode(np.frombuffer(raw.data, np.uint8))[:size].astype(np.float32)
                values[~(np.abs(values) <= MAX_MAGNITUDE)] = 0
            orders = [values.reshape(shape), values.reshape(shape, order="F")]
            if len(shape) == 3:  # Each layer's matrix may be transposed alone.
                orders.append(values.reshape(shape[0], shape[2], shape[1]).mT)
            for place, shaped in enumerate(orders):
                found.append(Candidate(raw.name, name, place > 0, kind.scaled, shaped))
    return found


def nearest_layers(
    raws: Sequence[RawTensor], layers: Mapping[K, NDArray[np.floating]]
) -> dict[K, Candidate]:
    """For each of a model's layers, the file's tensor of floats that is nearest, if one is near."""
    shapes, found = defaultdict[tuple[int, ...], list[K]](list), dict[K, Candidate]()
    for key, layer in layers.items():
        shapes[layer.shape].append(key)
    for shape, keys in shapes.items():
        at = tuple(np.random.default_rng(0).integers(shape, size=(_SAMPLE, len(shape))).T)
        samples = np.stack([layers[key][at] for key in keys])
        gaps = _FURTHEST * np.linalg.norm(samples, axis=1) + 1e-12
        for each in (c for raw in raws for c in candidates([raw], shape, floats=True)):
            apart = np.linalg.norm(samples - each.values[at], axis=1)
            found |= {keys[place]: each for place in np.flatnonzero(apart < gaps)}
            gaps = np.minimum(gaps, apart)
    return found
