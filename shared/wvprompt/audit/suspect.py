"""How a caller describes the API to audit.

An owner writes the description after seeing the signs, so each choice in it is another attempt at a
match. That is why there is no label map, expression or custom normalisation. The p-value allows for
the choices that remain (see `Adapter.choices`), and the certificate records them.
"""

import re
from collections.abc import Iterable
from typing import Annotated, Self
from urllib.parse import urlencode

from pydantic import Field, field_validator, model_validator

from wvprompt.audit import bodies
from wvprompt.audit.aws import AwsKeys
from wvprompt.audit.credentials import names_a_model
from wvprompt.audit.protocols import ADAPTERS, Protocol
from wvprompt.audit.protocols.endpoint import Endpoint
from wvprompt.audit.redaction import RequestPart, parts_of, redact, secrets_in
from wvprompt.audit.urls import host_of
from wvprompt.errors import InvalidInputError
from wvprompt.evidence.request import RequestForm

_AwsKey = Annotated[str, Field(pattern=r"^[!-~]+$", max_length=8192)]
_AwsName = Annotated[str, Field(pattern=r"^[a-z0-9-]{1,40}$")]
_AWS_REGION = re.compile(r"\.([a-z]{2}(?:-[a-z]+)+-\d+)\.")
_OPTIONS = {option for kind in ADAPTERS.values() for option in kind.options}

_HEADER_NAME = re.compile(r"[A-Za-z0-9_.-]{1,100}")
# These could make the answers come from another server than the one that the certificate names.
_ROUTING = re.compile(
    r"host|forwarded|via|proxy-.*|x-forwarded.*|x-original-.*|x-rewrite-.*|x-real-ip|x-host"
    r"|x-http-(host|method).*|x-method-override|x-envoy-.*"
)
_FRAMING = re.compile(
    r"content-(length|encoding)|transfer-encoding|accept-encoding|connection|upgrade|te|expect"
)


class Suspect(Endpoint):
    headers: dict[str, str] = Field(
        default={}, max_length=20, repr=False, examples=[{"Authorization": "Bearer THEIR_KEY"}]
    )
    secret_parts: list[Annotated[str, Field(min_length=1)]] | None = Field(
        default=None,
        max_length=20,
        repr=False,
        description="The secrets in the URL and the body, each as its name or as its text. The "
        "rest is then shown. Unset: a part is hidden if it is named or looks like a credential.",
        examples=[None],
    )
    protocol: Protocol = "wvprompt"

    aws_access_key_id: _AwsKey | None = Field(default=None, repr=False)
    aws_secret_access_key: _AwsKey | None = Field(default=None, repr=False)
    aws_session_token: _AwsKey | None = Field(default=None, repr=False)
    aws_region: _AwsName | None = Field(default=None, description="The host's, unless given.")
    aws_service: _AwsName | None = Field(default=None, description="`sagemaker` unless given.")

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
        for name in self.model_dump(include=_OPTIONS, exclude_none=True):
            takers = [repr(kind.name) for kind in ADAPTERS.values() if name in kind.options]
            if repr(self.protocol) not in takers:
                raise ValueError(f"{name} goes with the protocol {' or '.join(takers)}")
        ADAPTERS[self.protocol].check(self)
        self.aws_keys()
        return self

    @model_validator(mode="after")
    def _request_is_clear(self) -> Self:
        self.secrets()
        parts = parts_of(self.url)
        naming = {part for part in parts if names_a_model(part.name)}
        if len({part.name for part in naming}) < len(naming):
            raise ValueError("the URL gives a parameter two values, so it may name either model")
        if any(p.name == path and p.text != f.text for p in parts for path, f in self._fields()):
            raise ValueError("the URL and the body give one name two values")
        return self

    @property
    def full_url(self) -> str:
        """The URL with the body's fields as parameters, as compared with licences and grants.

        The fields matter because one of them may name the model, or a webhook.
        """
        fields = [(path, part.text) for path, part in self._fields() if not part.is_credential]
        return self.url + ("&" if "?" in self.url else "?") * bool(fields) + urlencode(fields)

    @property
    def most_normalisations(self) -> int:
        """How many normalisations an audit may try, as far as is known before any request."""
        return ADAPTERS[self.protocol].most_normalisations(self)

    def aws_keys(self) -> AwsKeys | None:
        key_id, secret = self.aws_access_key_id, self.aws_secret_access_key
        if not any([key_id, secret, self.aws_session_token, self.aws_region, self.aws_service]):
            return None
        if not (key_id and secret):
            raise ValueError("signing needs aws_access_key_id and aws_secret_access_key")
        region = self.aws_region or next(iter(_AWS_REGION.findall(host_of(self.url))), None)
        if not region:
            raise ValueError("the host names no region, so give aws_region")
        service = self.aws_service or "sagemaker"
        return AwsKeys(key_id, secret, self.aws_session_token, region, service)

    def secrets(self) -> list[RequestPart]:
        """The parts of the URL and of the body that are never shown."""
        return secrets_in(self.url, self.secret_parts, (part for _, part in self._fields()))

    def form(self) -> RequestForm:
        options = self.model_dump(include=_OPTIONS, exclude_none=True)
        if self.body:
            options["body"] = bodies.redacted(self.body, self.secret_parts, self.secrets())
        if keys := self.aws_keys():
            options |= {"aws_region": keys.region, "aws_service": keys.service}
        return RequestForm(
            url=redact(self.url, self.secret_parts, (part for _, part in self._fields())),
            protocol=self.protocol,
            header_names=sorted(self.headers),
            options={name: bodies.as_text(value) for name, value in options.items()},
        )

    def _fields(self) -> list[tuple[str, RequestPart]]:
        return bodies.fields_of(self.body or {}, self.secret_parts)


def parse_headers(lines: Iterable[str]) -> dict[str, str]:
    """Parse `Name: value` lines. Errors never quote a line, because it may be a bare API key."""
    headers: dict[str, str] = {}
    for line in lines:
        name, colon, value = (part.strip() for part in line.partition(":"))
        if not colon:
            raise InvalidInputError("A header has no colon. Write each one as `Name: value`.")
        if name.lower() in map(str.lower, headers):
            raise InvalidInputError(f"The header {name} is given twice.")
        headers[name] = value
    return headers
