"""Converts an image to the input tensor that a model declares."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, Field

from wvprompt.audit.protocols.base import Pixels
from wvprompt.audit.protocols.endpoint import Datatype, Endpoint
from wvprompt.images import encode_png

_TYPES = {"UINT8": "u1", "INT32": "<i4", "INT64": "<i8"}
_FLOATS = {"FP16": "<f2", "FP32": "<f4", "FP64": "<f8"}
# Each one's mean and standard deviation, for pixels from 0 to 1. Their number multiplies p-values.
NORMALISATIONS = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "half": (0.5, 0.5),
    "unit": (0, 1),
    "none": (0, 1 / 255),
}
_MAX_SIDE, _MAX_BATCH, _MAX_PIXELS = 1024, 64, 64 * 256 * 256
_UNKNOWN_SIDE = 256
_USUAL_SIDES = (28, 32, 64, 96, 112, 128, 160, 192, 224, 240, 256, 299, 320, 384, 448, 512)


def normalisations_of(datatype: str) -> tuple[str, ...]:
    return tuple(NORMALISATIONS) if datatype in _FLOATS else ()


class Tensor(BaseModel):
    """The type and shape of a model's input. A size below 1 means that any size is accepted."""

    datatype: Datatype
    shape: list[int] = Field(max_length=4)

    @property
    def encoded(self) -> bool:
        """Whether the input is an image file. DALI pipelines take one as a vector of UINT8."""
        return self.datatype == "BYTES" or (self.datatype == "UINT8" and len(self.shape) < 3)

    @property
    def batch(self) -> int:
        """The batch size to send. A fixed batch is filled with copies of the same image."""
        return max([1, *self._leading[:1]])

    def checked(self) -> Self:
        """Raise `ValueError` unless the tensor can hold an image. Callers prefix the message."""
        if not self.encoded:
            if len(self.shape) >= 3 and max(self.shape[-3], self.shape[-1]) < 1:
                raise ValueError(
                    "does not say where the colours go, so give `shape`, "
                    "such as [1, 3, 224, 224] or [1, 224, 224, 3]"
                )
            if len(self.shape) < 3 or self._channels is None or max(self._size) > _MAX_SIDE:
                raise ValueError(f"is not an RGB image of up to {_MAX_SIDE} pixels")
        height, width = (1, 1) if self.encoded else self._sides(_UNKNOWN_SIDE)
        if self.batch > _MAX_BATCH or self.batch * height * width > _MAX_PIXELS:
            raise ValueError(f"has a fixed batch of over {_MAX_BATCH} images, or too many pixels")
        return self

    def choices(self, suspect: Endpoint) -> int:
        """The p-value's factor for the caller's size and precision, which change the pixels."""
        precisions = 2 if suspect.datatype == "FP16" else 1
        if suspect.shape is None or self.encoded or max(self._size) < 1:
            return precisions
        height, width = self._size
        if height != width:
            return precisions * _MAX_SIDE**2
        return precisions * (len(_USUAL_SIDES) if height in _USUAL_SIDES else _MAX_SIDE)

    def shape_for(self, one: tuple[int, ...]) -> list[int]:
        """The shape of a batch whose images each have the shape `one`."""
        return [self.batch, *[1] * len(self._leading)][: len(self._leading)] + list(one)

    def array(self, pixels: Pixels, normalisation: str | None) -> NDArray[Any]:
        array: NDArray[Any]
        if self.encoded:
            array = np.frombuffer(encode_png(pixels), np.uint8)
        else:
            height, width = self._sides(len(pixels))
            fitted = Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR)
            array = np.asarray(fitted)
            if normalisation:
                mean, deviation = NORMALISATIONS[normalisation]
                array = (array / 255 - np.array(mean)) / np.array(deviation)
            array = np.moveaxis(array, -1, self._channels or -1)
        array = array.astype((_TYPES | _FLOATS)[self.datatype])
        return np.broadcast_to(array, self.shape_for(array.shape))

    @property
    def _leading(self) -> list[int]:
        """The sizes of the axes, such as the batch, that come before the image's own axes."""
        if self.datatype == "BYTES":
            return self.shape or [1]
        return self.shape[: -1 if self.encoded else -3]

    @property
    def _channels(self) -> int | None:
        """The colour axis: the one of size 3, or else the one of any size."""
        ends = (-3, -1)
        fitting = [axis for axis in ends if self.shape[axis] == 3]
        return next(iter(fitting or [axis for axis in ends if self._is_free(axis)]), None)

    def _is_free(self, axis: int) -> bool:
        """Whether a variable axis may be the colours. If another axis is 1, the image is grey."""
        return self.shape[axis] < 1 and 1 not in self.shape[-3:]

    @property
    def _size(self) -> list[int]:
        return self.shape[-2:] if self._channels == -3 else self.shape[-3:-1]

    def _sides(self, free: int) -> list[int]:
        return [side if side > 0 else free for side in self._size]


def as_lists(array: NDArray[Any]) -> Any:
    """Convert to lists. Four decimals keep all grey levels apart, in a third of the JSON."""
    return (array.astype(float).round(4) if array.dtype.kind == "f" else array).tolist()
