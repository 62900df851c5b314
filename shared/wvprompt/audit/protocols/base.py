"""The interface that each protocol implements."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, get_args

import httpx
import numpy as np
from numpy.typing import NDArray

from wvprompt.audit.protocols.endpoint import Endpoint, Reading
from wvprompt.images import encode_png

Pixels = NDArray[np.uint8]
# Sends a request, with retries and paced polling. Returns a success or raises `NoAnswerError`.
Send = Callable[[httpx.Request], httpx.Response]


class NoAnswerError(Exception):
    """A request got nothing usable.

    An adapter's message must not quote the reply. The sender adds a quote with credentials masked.
    """


class Adapter(ABC):
    name: ClassVar[str]  # What callers give as `protocol`.
    title: ClassVar[str]  # The protocol's name on the web page.
    options: ClassVar[Sequence[str]] = ()  # The optional fields of `Endpoint` that it reads.
    normalisations: Sequence[str] = ()

    def __init__(self, suspect: Endpoint, description: dict[str, Any]) -> None:
        self.suspect = suspect
        self.request_choices = self.reply_choices = 1

    @property
    def choices(self) -> int:
        """The number of ways to send the image and read the last reply that the caller could pick.

        An owner picks after seeing the draw, and could try them all in private. So this multiplies
        the p-value. An option that was left at its default adds no factor.
        """
        readings = len(get_args(Reading)) if self.suspect.reading else 1
        return self.request_choices * self.reply_choices * readings

    @classmethod
    def check(cls, suspect: Endpoint) -> None:
        """Raises `ValueError` for options that do not go together."""
        return

    @classmethod
    def most_normalisations(cls, suspect: Endpoint) -> int:
        return 1

    @classmethod
    def describe(cls, suspect: Endpoint, get: Callable[[str], Any]) -> dict[str, Any]:
        """Fetch the server metadata that requests depend on. An audit stores it, and asks once."""
        return {}

    def ask(self, request: httpx.Request, send: Send) -> str:
        return self.label(self.result(send(request), send))

    def request(self, pixels: Pixels, normalisation: str | None) -> httpx.Request:
        headers = {"Content-Type": self.suspect.content_type or "image/png"}
        return httpx.Request("POST", self.suspect.url, headers=headers, content=encode_png(pixels))

    def result(self, response: httpx.Response, send: Send) -> Any:
        """The parsed reply that holds the label. Some APIs must be polled for it."""
        return parsed(response)

    @abstractmethod
    def label(self, reply: Any) -> str:
        """Return the label in a parsed reply, or raise `NoAnswerError`."""


def parsed(reply: httpx.Response | str) -> Any:
    try:
        return json.loads(reply if isinstance(reply, str) else reply.content)
    except (ValueError, RecursionError):
        raise NoAnswerError("the API's reply is not JSON") from None
