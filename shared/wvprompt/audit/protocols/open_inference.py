"""The Open Inference Protocol, version 2, as KServe, Triton and MLServer speak it."""

import base64
import json
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

import httpx
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, Field, ValidationError

from wvprompt.audit.protocols.base import Adapter, NoAnswerError, Pixels, as_label
from wvprompt.images import encode_png

if TYPE_CHECKING:
    from wvprompt.audit.suspect import Suspect

# The mean and deviation of each, on a scale of 0 to 1. All count among an audit's views.
_NORMALISATIONS = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "half": (0.5, 0.5),
    "unit": (0, 1),
    "none": (0, 1 / 255),
}
_MAX_SIDE = 1024


class _Input(BaseModel):
    name: str = Field(max_length=200)
    datatype: Literal["BYTES", "UINT8", "FP32"]
    shape: list[int] = Field(max_length=4)
    binary: bool = False  # The server has the binary tensor data extension.

    @property
    def encoded(self) -> bool:
        """It takes a file. DALI pipelines take one as a vector of UINT8."""
        return self.datatype == "BYTES" or (self.datatype == "UINT8" and len(self.shape) < 3)

    @property
    def channels_first(self) -> bool:
        return self.shape[-3] == 3 or self.shape[-1] != 3

    @property
    def height_and_width(self) -> list[int]:
        return self.shape[-2:] if self.channels_first else self.shape[-3:-1]


class OpenInference(Adapter):
    name, title = "v2", "Open Inference Protocol v2"
    options = ("output", "normalisation")

    def __init__(self, suspect: "Suspect", description: dict[str, Any]) -> None:
        super().__init__(suspect, description)
        self._input = _Input(**description)
        if self._input.datatype == "FP32":
            self.normalisations = tuple(_NORMALISATIONS)

    @classmethod
    def describe(cls, suspect: "Suspect", get: Callable[[str], Any]) -> dict[str, Any]:
        model, query = _model_url(suspect)
        metadata = get(model + query)
        try:
            (declared,) = metadata["inputs"]
            tensor = _Input.model_validate(declared)
        except (ValidationError, ValueError, KeyError, TypeError):
            raise NoAnswerError(
                "the model's metadata does not declare one input of BYTES, UINT8 or FP32"
            ) from None
        if not tensor.encoded and (
            len(tensor.shape) < 3
            or not {tensor.shape[-3], tensor.shape[-1]} & {3}
            or max(tensor.height_and_width) > _MAX_SIDE
        ):
            raise NoAnswerError(
                f"the model's input is not an RGB image of up to {_MAX_SIDE} pixels"
            )
        # Without the server's own metadata, plain JSON is the form that every server takes.
        with suppress(NoAnswerError, KeyError, TypeError):
            server = get(f"{model.rpartition('/v2/models/')[0]}/v2{query}")
            tensor.binary = "binary_tensor_data" in server["extensions"]
        return tensor.model_dump()

    def request(self, pixels: Pixels, normalisation: str | None) -> httpx.Request:
        model, query = _model_url(self.suspect)
        url, declared = f"{model}/infer{query}", self._input
        tensor: dict[str, Any] = {"name": declared.name, "datatype": declared.datatype}
        if declared.datatype == "BYTES":
            png = encode_png(pixels)
            tensor["shape"] = [1] * max(1, len(declared.shape))
            raw = struct.pack("<I", len(png)) + png
            if not declared.binary:
                tensor["parameters"] = {"content_type": "base64"}
                tensor["data"] = [base64.b64encode(png).decode()]
        else:
            array = self._array(pixels, normalisation)
            tensor["shape"] = [1] * (len(declared.shape) - array.ndim) + list(array.shape)
            raw = array.tobytes()
            if not declared.binary:
                # Four decimals keep every grey level apart, at a third of the length.
                values = array if normalisation is None else array.astype(float).round(4)
                tensor["data"] = values.ravel().tolist()
        if not declared.binary:
            return httpx.Request("POST", url, json={"inputs": [tensor]})
        tensor["parameters"] = {"binary_data_size": len(raw)}
        head = json.dumps({"inputs": [tensor]}).encode()
        headers = {
            "Content-Type": "application/octet-stream",
            "Inference-Header-Content-Length": str(len(head)),
        }
        return httpx.Request("POST", url, headers=headers, content=head + raw)

    def _array(self, pixels: Pixels, normalisation: str | None) -> NDArray[Any]:
        if self._input.encoded:
            return np.frombuffer(encode_png(pixels), np.uint8)
        height, width = (side if side > 0 else len(pixels) for side in self._input.height_and_width)
        fitted = Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR)
        array = np.asarray(fitted)
        if normalisation:
            mean, deviation = _NORMALISATIONS[normalisation]
            array = ((array / 255 - np.array(mean)) / np.array(deviation)).astype("<f4")
        return array.transpose(2, 0, 1) if self._input.channels_first else array

    def label(self, reply: Any) -> str:
        wanted = self.suspect.output
        try:
            data = next(item["data"] for item in reply["outputs"] if wanted in (None, item["name"]))
        except (StopIteration, KeyError, TypeError):
            raise NoAnswerError(f"the reply has no output {wanted or 'with data'}") from None
        return as_label(data)


def _model_url(suspect: "Suspect") -> tuple[str, str]:
    base, mark, query = suspect.url.partition("?")
    return base.rstrip("/").removesuffix("/infer"), mark + query


ADAPTER = OpenInference
