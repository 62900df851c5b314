"""The Open Inference Protocol, version 2, as KServe, Triton and MLServer speak it."""

import base64
import json
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import httpx
from pydantic import Field, ValidationError

from wvprompt.audit.bodies import placed
from wvprompt.audit.protocols.base import Adapter, NoAnswerError, Pixels, Send, parsed
from wvprompt.audit.protocols.binary_tensors import JSON_LENGTH, LENGTH, with_data
from wvprompt.audit.protocols.endpoint import Endpoint
from wvprompt.audit.protocols.labels import as_label
from wvprompt.audit.protocols.tensors import Tensor, as_lists, normalisations_of
from wvprompt.images import encode_png


class _Input(Tensor):
    name: str = Field(default="input-0", max_length=200)
    binary: bool = False  # The server has the binary tensor data extension.


class OpenInference(Adapter):
    name, title = "v2", "Open Inference Protocol v2"
    options = ("body", "input", "datatype", "shape", "normalisation", "output", "reading")

    def __init__(self, suspect: Endpoint, description: dict[str, Any]) -> None:
        super().__init__(suspect, description)
        self._input = _Input(**description)
        self.normalisations = normalisations_of(self._input.datatype)
        self.request_choices = self._input.choices(suspect)

    @classmethod
    def check(cls, suspect: Endpoint) -> None:
        if "/v2/models/" not in suspect.url.partition("?")[0]:
            raise ValueError("a v2 URL ends in /v2/models/NAME/infer")
        for name, kind in (("inputs", list), ("parameters", dict)):
            if not isinstance((suspect.body or {}).get(name, kind()), kind):
                raise ValueError(f"the body's `{name}` is not as the protocol has it")

    @classmethod
    def most_normalisations(cls, suspect: Endpoint) -> int:
        return len(normalisations_of(suspect.datatype or "FP32")) or 1

    @classmethod
    def describe(cls, suspect: Endpoint, get: Callable[[str], Any]) -> dict[str, Any]:
        model, query = _model_url(suspect)
        given = {"name": suspect.input, "datatype": suspect.datatype, "shape": suspect.shape}
        given = {name: value for name, value in given.items() if value is not None}
        # Some gateways let only `/infer` through.
        declared = {} if len(given) == 3 else _declared(get(model + query), suspect.input)
        any_file = {"shape": [1]} if suspect.datatype == "BYTES" else {}
        try:
            tensor = _Input.model_validate(any_file | declared | given).checked()
        except ValidationError:
            raise NoAnswerError(
                "the model's metadata does not declare one input that takes an image, "
                "so give its name as `input`, and its `datatype` and `shape`"
            ) from None
        except ValueError as error:
            raise NoAnswerError(f"the model's input {error}") from None
        # Every server takes plain JSON, except that KServe and Triton take FP16 only as binary
        # data. KServe supports binary data without listing it among its extensions.
        tensor.binary = tensor.datatype == "FP16"
        with suppress(NoAnswerError, KeyError, TypeError):
            server = get(f"{model.rpartition('/v2/models/')[0]}/v2{query}")
            needed = tensor.binary and server["name"] == "kserve"
            tensor.binary = needed or "binary_tensor_data" in server["extensions"]
        return tensor.model_dump()

    def request(self, pixels: Pixels, normalisation: str | None) -> httpx.Request:
        model, query = _model_url(self.suspect)
        url, declared = f"{model}/infer{query}", self._input
        tensor: dict[str, Any] = {"name": declared.name, "datatype": declared.datatype}
        if declared.datatype == "BYTES":
            png = encode_png(pixels)
            tensor["shape"] = declared.shape_for(())
            raw = (LENGTH.pack(len(png)) + png) * declared.batch
            if not declared.binary:
                tensor["parameters"] = {"content_type": "base64"}
                tensor["data"] = [base64.b64encode(png).decode()] * declared.batch
        else:
            array = declared.array(pixels, normalisation)
            tensor["shape"], raw = list(array.shape), array.tobytes()
            if not declared.binary:
                tensor["data"] = as_lists(array.ravel())
        # The id is optional, but a KServe model that copies it to its reply fails without one.
        fixed: dict[str, Any] = {"id": str(uuid.uuid4()), **(self.suspect.body or {})}
        body = placed(fixed, ["inputs", len(fixed.get("inputs", []))], tensor)
        if not declared.binary:
            return httpx.Request("POST", url, json=body)
        tensor["parameters"] = {"binary_data_size": len(raw)}
        if declared.datatype == "FP16":  # The model's outputs are probably FP16 too.
            body = placed(body, ["parameters", "binary_data_output"], True)
        head = json.dumps(body).encode()
        headers = {"Content-Type": "application/octet-stream", JSON_LENGTH: str(len(head))}
        return httpx.Request("POST", url, headers=headers, content=head + raw)

    def result(self, response: httpx.Response, send: Send) -> Any:
        return with_data(response) if JSON_LENGTH in response.headers else parsed(response)

    def label(self, reply: Any) -> str:
        wanted, batch = self.suspect.output, self._input.batch
        try:
            output = next(item for item in reply["outputs"] if wanted in (None, item["name"]))
            data = output["data"]
        except (StopIteration, KeyError, TypeError):
            raise NoAnswerError(f"the reply has no output {wanted or 'with data'}") from None
        self.reply_choices = len(reply["outputs"]) if wanted else 1
        if batch > 1:
            shape = output.get("shape")
            if not (isinstance(data, list) and isinstance(shape, list) and shape[:1] == [batch]):
                raise NoAnswerError(f"the output has no row for each of the {batch} images")
            data = data[: len(data) // batch]
        return as_label(data, self.suspect.reading)


def _declared(metadata: Any, name: str | None) -> dict[str, Any]:
    """Find the named input, or the only one. Stock KServe and MLServer models declare none."""
    try:
        (declared,) = (item for item in metadata["inputs"] if name in (None, item["name"]))
        return {key: declared[key] for key in ("name", "datatype", "shape")}
    except (ValueError, KeyError, TypeError):
        return {}


def _model_url(suspect: Endpoint) -> tuple[str, str]:
    base, mark, query = suspect.url.partition("?")
    return base.rstrip("/").removesuffix("/infer"), mark + query


ADAPTER = OpenInference
