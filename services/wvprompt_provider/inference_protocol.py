"""The messages of the Open Inference Protocol v2, with Triton's binary tensor extension.

A task is a model with one input, encoded images, and one output, their labels. Both are BYTES.
"""

import json
import math
import struct
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from wvprompt.errors import InvalidInputError, explain
from wvprompt.schemas.provider import MAX_IMAGES
from wvprompt_provider.encoded import from_base64, require_few_values

JSON_LENGTH = "Inference-Header-Content-Length"
_LENGTH = struct.Struct("<I")


class Parameters(BaseModel):
    binary_data_size: int | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False


class Input(BaseModel):
    name: str = Field(examples=["image"])
    shape: list[Annotated[int, Field(ge=0, le=MAX_IMAGES)]] = Field(max_length=2)
    datatype: Literal["BYTES"]
    parameters: Parameters | None = None
    data: list[str] | list[list[str]] = Field(default=[], description="Image files, in base64.")


class Output(BaseModel):
    name: Literal["label"]
    parameters: Parameters | None = None


class InferRequest(BaseModel):
    id: str | None = None
    parameters: Parameters | None = None
    inputs: list[Input] = Field(min_length=1, max_length=1)
    outputs: list[Output] | None = Field(default=None, max_length=1)

    @property
    def wants_binary(self) -> bool:
        own = self.outputs[0].parameters if self.outputs else None
        if own and own.binary_data is not None:
            return own.binary_data
        return bool(self.parameters and self.parameters.binary_data_output)


def model_metadata(name: str, version: int) -> dict[str, Any]:
    return {
        "name": name,
        "versions": [str(version)],
        "platform": "wvprompt",
        "inputs": [{"name": "image", "datatype": "BYTES", "shape": [-1]}],
        "outputs": [{"name": "label", "datatype": "BYTES", "shape": [-1]}],
    }


def read_request(body: bytes, json_length: int | None) -> tuple[InferRequest, list[bytes]]:
    """Parse a request and its image files. Binary images follow the first `json_length` bytes."""
    text = body[:json_length]
    require_few_values(text)
    try:
        request = InferRequest.model_validate_json(text)
    except ValidationError as error:
        raise InvalidInputError(f"This is not a request for this model. {explain(error)}") from None
    tensor = request.inputs[0]
    size = tensor.parameters.binary_data_size if tensor.parameters else None
    if (size or 0) != len(body) - len(text):
        raise InvalidInputError(f"binary_data_size is not the number of bytes after {JSON_LENGTH}.")
    if size and tensor.data:
        raise InvalidInputError("Send the images in `data` or as binary data, not in both.")
    files = _from_binary(body, len(text)) if size else _from_base64(tensor)
    if len(files) != math.prod(tensor.shape):
        raise InvalidInputError(f"The shape {tensor.shape} does not fit {len(files)} images.")
    return request, files


def write_reply(
    model: str, version: int, request: InferRequest, labels: list[str]
) -> tuple[bytes, bytes]:
    """The reply's JSON, and the bytes that follow it if the request asked for binary."""
    output: dict[str, Any] = {"name": "label", "datatype": "BYTES", "shape": [len(labels)]}
    binary = b""
    if request.wants_binary:
        binary = b"".join(_LENGTH.pack(len(label)) + label for label in map(str.encode, labels))
        output["parameters"] = {"binary_data_size": len(binary)}
    else:
        output["data"] = labels
    echo = {} if request.id is None else {"id": request.id}
    reply = {"model_name": model, "model_version": str(version), **echo, "outputs": [output]}
    return json.dumps(reply).encode(), binary


def _from_base64(tensor: Input) -> list[bytes]:
    rows = ([row] if isinstance(row, str) else row for row in tensor.data)
    return from_base64([text for row in rows for text in row])


def _from_binary(body: bytes, start: int) -> list[bytes]:
    files: list[bytes] = []
    while start < len(body) and len(files) <= MAX_IMAGES:
        length = int.from_bytes(body[start : start + _LENGTH.size], "little")
        start += _LENGTH.size + length
        if start > len(body):
            raise InvalidInputError("The binary data ends in the middle of an image.")
        files.append(body[start - length : start])
    return files
