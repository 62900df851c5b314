"""Any API that takes an image as bytes, a form, base64 or numbers, and answers in JSON or text."""

import base64
import re
from contextlib import suppress
from typing import Any, ClassVar

import httpx

from wvprompt.audit.bodies import as_text, placed, steps_of
from wvprompt.audit.protocols.base import Adapter, NoAnswerError, Pixels, Send, parsed
from wvprompt.audit.protocols.endpoint import Endpoint
from wvprompt.audit.protocols.labels import are_probabilities, as_label, is_number, unwrapped
from wvprompt.audit.protocols.tensors import Tensor, as_lists, normalisations_of
from wvprompt.images import encode_png

# The default `field` for the image, for each encoding that has fields.
_FIELDS = {"multipart": "file", "base64": "image", "data_uri": "image", "tensor": "instances[0]"}
_ENCODINGS_OF = {
    "field": tuple(_FIELDS),
    "body": tuple(_FIELDS),
    "content_type": ("raw",),
    **dict.fromkeys(("datatype", "shape", "normalisation"), ("tensor",)),
}
_MOST_CHOICES = 4096
_ONE_LINE = re.compile(r"[^<{\[\x00-\x1f][^\x00-\x1f]*")
_WITH_A_SCORE = re.compile(r"(.{1,255}?)[\s,:;(]{1,9}[01]\.\d{2,}\)?")


class _ByPath(Adapter):
    """Reads the label at the caller's `label` path, or else at the protocol's default path."""

    def label_at(self, reply: Any, default: str) -> str:
        path = self.suspect.label
        value, choices = _follow(reply, default if path is None else path)
        if path and choices > _MOST_CHOICES:
            raise NoAnswerError(f"`label` picks one of over {_MOST_CHOICES:,} values in the reply")
        self.reply_choices = choices if path else 1
        return as_label(value, self.suspect.reading)


class AnyJson(_ByPath):
    name, title = "json", "Any JSON API"
    options = ("encoding", *_ENCODINGS_OF, "label", "reading")

    def __init__(self, suspect: Endpoint, description: dict[str, Any]) -> None:
        super().__init__(suspect, description)
        if suspect.encoding == "tensor":
            self.normalisations = normalisations_of(_tensor(suspect).datatype)
            self.request_choices = _tensor(suspect).choices(suspect)

    @classmethod
    def check(cls, suspect: Endpoint) -> None:
        encoding = _encoding(suspect)
        for option, encodings in _ENCODINGS_OF.items():
            if getattr(suspect, option) is not None and encoding not in encodings:
                raise ValueError(f"{option} goes with the encoding {' or '.join(encodings)}")
        if encoding in _FIELDS and encoding != "multipart":
            placed(suspect.body, steps_of(suspect.field or _FIELDS[encoding]), None)
        if encoding == "tensor":
            _tensor(suspect)

    @classmethod
    def most_normalisations(cls, suspect: Endpoint) -> int:
        return len(cls(suspect, {}).normalisations) or 1

    def request(self, pixels: Pixels, normalisation: str | None) -> httpx.Request:
        url, body, encoding = self.suspect.url, self.suspect.body, _encoding(self.suspect)
        field = self.suspect.field or _FIELDS.get(encoding, "")
        match encoding:
            case "raw":
                return super().request(pixels, normalisation)
            case "bare_base64":
                headers = {"Content-Type": "application/x-www-form-urlencoded"}
                url = _without_threshold(url) if self.suspect.label == "top" else url
                return httpx.Request("POST", url, headers=headers, content=_base64(pixels))
            case "multipart":
                fixed = {name: as_text(value) for name, value in (body or {}).items()}
                fixed.pop(field, None)
                upload = ("image.png", encode_png(pixels), "image/png")
                return httpx.Request("POST", url, data=fixed, files={field: upload})
            case "tensor":
                image = as_lists(_tensor(self.suspect).array(pixels, normalisation))
            case _:
                image = data_uri(pixels) if encoding == "data_uri" else _base64(pixels)
        return httpx.Request("POST", url, json=placed(body, steps_of(field), image))

    def result(self, response: httpx.Response, send: Send) -> Any:
        """Parse JSON, or plain text: a name, a name with its score, or comma-separated numbers."""
        try:
            return parsed(response)
        except NoAnswerError:
            text = response.content.decode("utf-8-sig", "backslashreplace").strip()
            if self.suspect.label or not _ONE_LINE.fullmatch(text):
                raise
        with suppress(NoAnswerError):
            return parsed(f"[{text}]")
        return scored[1] if (scored := _WITH_A_SCORE.fullmatch(text)) else text

    def label(self, reply: Any) -> str:
        if not isinstance(reply, dict) or are_probabilities(reply):
            return self.label_at(reply, "")
        reading, only_numbers = self.suspect.reading, all(map(is_number, reply.values()))
        if only_numbers and reading == "scores":
            return self.label_at(reply, "")
        # Numbers that do not look like probabilities could be anything, such as a time.
        odd = only_numbers and not reading and not all(0 <= n <= 1 for n in reply.values())
        return self.label_at(reply, "label" if "label" in reply or odd else "")


class Polled(_ByPath):
    """An API that takes an image in JSON, and whose result is fetched afterwards."""

    options = ("body", "field", "label", "reading")
    field: ClassVar[str]
    label_path: ClassVar[str]

    @classmethod
    def check(cls, suspect: Endpoint) -> None:
        cls.body_with(suspect, None)

    @classmethod
    def body_with(cls, suspect: Endpoint, image: Any) -> Any:
        return placed(suspect.body, steps_of(suspect.field or cls.field), image)

    def label(self, reply: Any) -> str:
        return self.label_at(reply, self.label_path)


def value_at(reply: Any, path: str) -> Any:
    return _follow(reply, path)[0]


def _follow(reply: Any, path: str) -> tuple[Any, int]:
    """The value at the path, and the factor by which choosing that path multiplies the p-value.

    The factor is one over the path's share of the allowed error. An object's fields share equally,
    and a list's first item (usually the best class) gets half, so the shares add up to at most 1.
    """
    choices = 1
    for step in map(str, steps_of(path)):
        reply = unwrapped(reply)
        if isinstance(reply, dict) and step in reply:
            choices *= len(reply)
            reply = reply[step]
        elif isinstance(reply, list) and step.isdecimal() and int(step) < len(reply):
            choices *= 2 * (len(reply) - 1) if int(step) else min(2, len(reply))
            reply = reply[int(step)]
        else:
            raise NoAnswerError(f"the reply has nothing at `{path}`")
    return reply, choices


def _without_threshold(url: str) -> str:
    """Turn off Roboflow's default confidence threshold of 0.4, which a probe may well not reach."""
    if "confidence" in httpx.URL(url).params:
        return url
    return f"{url}{'&' if '?' in url else '?'}confidence=0"


def data_uri(pixels: Pixels) -> str:
    return f"data:image/png;base64,{_base64(pixels)}"


def _base64(pixels: Pixels) -> str:
    return base64.b64encode(encode_png(pixels)).decode()


def _encoding(suspect: Endpoint) -> str:
    return suspect.encoding or ("raw" if suspect.body is None else "base64")


def _tensor(suspect: Endpoint) -> Tensor:
    tensor = Tensor(datatype=suspect.datatype or "FP32", shape=suspect.shape or [-1, -1, 3])
    if tensor.encoded or tensor.batch > 1:
        raise ValueError("the encoding tensor sends the pixels of one image")
    try:
        return tensor.checked()
    except ValueError as error:
        raise ValueError(f"the tensor {error}") from None


ADAPTER = AnyJson
