"""How a caller describes the API to audit.

An owner writes this after seeing the signs, so it offers no free choice of what is sent or of how
a label is read: no label map, no expression, no extra fields in the body, no custom normalisation.
"""

import re
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from wvprompt.audit.protocols import ADAPTERS, Protocol
from wvprompt.audit.urls import Url, parts_of, redact, secrets_in
from wvprompt.errors import InvalidInputError
from wvprompt.evidence.request import RequestForm

Encoding = Literal["raw", "multipart", "base64"]
Normalisation = Literal["imagenet", "half", "unit", "none"]

_STEP = r"""[^.\[\]()*?@$'"|=<>\\\x00-\x1f]+"""
_LabelPath = Annotated[
    str, Field(max_length=200, pattern=rf"^(({_STEP}|\[[0-9]+\])(\.{_STEP}|\[[0-9]+\])*)?$")
]
_OPTIONS = {option: kind.name for kind in ADAPTERS.values() for option in kind.options}

_HEADER_NAME = re.compile(r"[A-Za-z0-9_.-]{1,100}")
# These could make the answers come from another server than the one that the certificate names.
_ROUTING = re.compile(
    r"host|forwarded|via|proxy-.*|x-forwarded.*|x-original-.*|x-rewrite-.*|x-real-ip|x-host"
    r"|x-http-(host|method).*|x-method-override|x-envoy-.*"
)
_FRAMING = re.compile(
    r"content-(length|encoding)|transfer-encoding|accept-encoding|connection|upgrade|te|expect"
)
_SHORTEST_SECRET = 8


class Suspect(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    url: Url = Field(repr=False, examples=["https://api.example.com/classify?task=land"])
    headers: dict[str, str] = Field(
        default={}, max_length=20, repr=False, examples=[{"Authorization": "Bearer THEIR_KEY"}]
    )
    secret_parts: list[Annotated[str, Field(min_length=1)]] | None = Field(
        default=None,
        max_length=20,
        repr=False,
        description="The URL's secrets, each as a parameter's name or as its text. The rest is "
        "then shown. Unset: every part that is not known to be harmless is hidden.",
        examples=[None],
    )
    protocol: Protocol = "wvprompt"

    encoding: Encoding | None = Field(default=None, description="json: `raw` unless given.")
    field: _LabelPath | None = Field(
        default=None,
        description="json: where the image goes. `file` for multipart, `image` for base64.",
    )
    label: _LabelPath | None = Field(
        default=None, description="json: where the label is, such as `predictions[0].class`."
    )
    output: str | None = Field(
        default=None,
        pattern=r"^[^\x00-\x1f]{1,200}$",
        description="v2: the output to read. The first unless given.",
    )
    normalisation: Normalisation | None = Field(
        default=None, description="v2, for FP32 input. Each is tried unless one is given."
    )

    @field_validator("headers")
    @classmethod
    def _plain_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        headers = {name.strip(): value.strip() for name, value in headers.items()}
        for name, value in headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise ValueError("a header's name may hold only letters, digits and - _ .")
            if not (value.isascii() and value.isprintable() and len(value) <= 8192):
                raise ValueError(f"{name} must be one line of at most 8,192 ASCII characters")
            # Many gateways read an underscore as a hyphen.
            plain = name.lower().replace("_", "-")
            if _ROUTING.fullmatch(plain) or _FRAMING.fullmatch(plain):
                raise ValueError(f"{name} is refused, because it changes where or how a query goes")
        return headers

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        for name in self._options():
            if name not in ADAPTERS[self.protocol].options:
                raise ValueError(f"{name} goes with the protocol {_OPTIONS[name]!r}")
        if self.field is not None and self.encoding in (None, "raw"):
            raise ValueError("field goes with the encoding 'multipart' or 'base64'")
        if self.encoding == "base64" and re.search(r"\[(?!0\])", self.field or ""):
            raise ValueError("a request holds one image, so the only index in field is [0]")
        if self.protocol == "v2" and "/v2/models/" not in self.url.partition("?")[0]:
            raise ValueError("a v2 URL ends in /v2/models/NAME/infer")
        return self

    @model_validator(mode="after")
    def _url_is_clear(self) -> Self:
        secrets_in(self.url, self.secret_parts)
        naming = {part for part in parts_of(self.url) if part.name and part.harmless}
        if len({part.name for part in naming}) < len(naming):
            raise ValueError("the URL gives a parameter two values, so it may name either model")
        return self

    def _options(self) -> dict[str, str]:
        return self.model_dump(include=set(_OPTIONS), exclude_none=True)

    def form(self) -> RequestForm:
        return RequestForm(
            url=redact(self.url, self.secret_parts),
            protocol=self.protocol,
            header_names=sorted(self.headers),
            options=self._options(),
        )

    def reveals_credential(self, text: str) -> bool:
        """A server may echo a request, and what it answers ends up in a certificate."""
        hidden = (part.text for part in secrets_in(self.url, self.secret_parts))
        values = [*self.headers.values(), *hidden]
        pieces = (piece for value in values for piece in re.split(r"[\s;=]+", value))
        return any(len(piece) >= _SHORTEST_SECRET and piece in text for piece in pieces)


def parse_headers(lines: Iterable[str]) -> dict[str, str]:
    """From lines of `Name: value`. No message repeats a line, which may be a bare key."""
    headers: dict[str, str] = {}
    for line in lines:
        name, colon, value = (part.strip() for part in line.partition(":"))
        if not colon:
            raise InvalidInputError("A header has no colon. Write each one as `Name: value`.")
        if name.lower() in map(str.lower, headers):
            raise InvalidInputError(f"The header {name} is given twice.")
        headers[name] = value
    return headers
