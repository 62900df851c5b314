"""The part of a suspect's description that a protocol reads: its URL and options."""

import json
import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator

from wvprompt.audit.urls import Url

Encoding = Literal["raw", "multipart", "base64", "data_uri", "bare_base64", "tensor"]
ContentType = Literal["image/png", "application/x-image", "application/octet-stream"]
Reading = Literal["scores", "ranking", "probability", "logit"]
Datatype = Literal["BYTES", "UINT8", "INT32", "INT64", "FP16", "FP32", "FP64"]
Normalisation = Literal["imagenet", "half", "unit", "none"]

_STEP = r"""[^.\[\]()*?@$'"|=<>\\\x00-\x1f]+"""
_Path = Annotated[
    str, Field(max_length=200, pattern=rf"^(({_STEP}|\[[0-9]+\])(\.{_STEP}|\[[0-9]+\])*)?$")
]
_Name = Annotated[str, Field(pattern=r"^[^\x00-\x1f]{1,200}$")]
_LONGEST_BODY = 2000


class Endpoint(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    url: Url = Field(repr=False, examples=["https://api.example.com/classify?task=land"])
    encoding: Encoding | None = Field(
        default=None, description="How the image is sent. `raw`, or `base64` if there is a body."
    )
    content_type: ContentType | None = Field(
        default=None, description="For the encoding `raw`. `image/png` unless given."
    )
    body: dict[str, JsonValue] | None = Field(
        default=None, repr=False, description="Fixed fields, which are sent with every image."
    )
    field: _Path | None = Field(
        default=None, description="Where the image goes, such as `instances[0].b64`."
    )
    label: _Path | None = Field(
        default=None, description="Where the label is, such as `predictions[0].class`."
    )
    reading: Reading | None = Field(
        default=None, description="What the reply's numbers are, if they could be read two ways."
    )
    input: _Name | None = Field(default=None, description="v2: the input's name.")
    output: _Name | None = Field(
        default=None, description="v2: the output to read. The first unless given."
    )
    datatype: Datatype | None = Field(default=None, description="The input tensor's type.")
    shape: list[Annotated[int, Field(ge=-1)]] | None = Field(
        default=None,
        max_length=4,
        description="The input tensor's shape, such as [1, 3, 224, 224]. -1 is any size.",
    )
    normalisation: Normalisation | None = Field(
        default=None, description="For a tensor of floats. Each is tried unless one is given."
    )

    @field_validator("body", "shape", mode="before")
    @classmethod
    def _from_text(cls, value: object) -> object:
        """Parse a value that a web form or the command line gives as text."""
        if not isinstance(value, str):
            return value
        try:
            return json.loads(f"[{value}]" if re.fullmatch(r"[\d\s,-]+", value) else value)
        except (ValueError, RecursionError):
            raise ValueError("is not JSON") from None

    @field_validator("body")
    @classmethod
    def _small_body(cls, body: dict[str, Any] | None) -> dict[str, Any] | None:
        if len(json.dumps(body, ensure_ascii=False, allow_nan=False).encode()) > _LONGEST_BODY:
            raise ValueError(f"must be at most {_LONGEST_BODY:,} bytes of JSON")
        return body
