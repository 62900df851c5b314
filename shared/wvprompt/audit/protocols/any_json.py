"""Any API that takes an image as raw bytes, a form or base64, and answers in JSON."""

import base64
import re
from typing import Any

import httpx

from wvprompt.audit.protocols.base import Adapter, NoAnswerError, Pixels, as_label
from wvprompt.images import encode_png


class AnyJson(Adapter):
    name, title = "json", "Any JSON API"
    options = ("encoding", "field", "label")

    def request(self, pixels: Pixels, normalisation: str | None) -> httpx.Request:
        url, field = self.suspect.url, self.suspect.field
        match self.suspect.encoding:
            case "multipart":
                upload = ("image.png", encode_png(pixels), "image/png")
                return httpx.Request("POST", url, files={field or "file": upload})
            case "base64":
                body: Any = base64.b64encode(encode_png(pixels)).decode()
                for name, index in reversed(_steps(field or "image")):
                    body = [body] if index else {name: body}
                return httpx.Request("POST", url, json=body)
        return super().request(pixels, normalisation)

    def label(self, reply: Any) -> str:
        path = "label" if self.suspect.label is None else self.suspect.label
        for name, index in _steps(path):
            step = name or index
            if isinstance(reply, dict) and name in reply:
                reply = reply[name]
            elif isinstance(reply, list) and step.isdecimal() and int(step) < len(reply):
                reply = reply[int(step)]
            else:
                raise NoAnswerError(f"the reply has nothing at `{path}`")
        return as_label(reply)


def _steps(path: str) -> list[tuple[str, str]]:
    """`a[0].b` gives ("a", ""), ("", "0"), ("b", "")."""
    return re.findall(r"([^.\[\]]+)|\[(\d+)\]", path)


ADAPTER = AnyJson
