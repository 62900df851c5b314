"""Splits a request into parts, and hides those that are secret.

A part is a path's segment, a parameter's value or a value in the request's body.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus

from wvprompt.audit.credentials import may_be_a_credential, names_a_credential

HIDDEN = "REDACTED"


class RequestPart(NamedTuple):
    """One decoded part. `name` is its parameter or field, or empty if it has no name."""

    name: str
    text: str
    harmless: bool

    @property
    def is_credential(self) -> bool:
        """Whether the part surely identifies the caller, and not the API that is called."""
        is_azure_key = self.name == "code" and (self.text == HIDDEN or not self.harmless)
        return names_a_credential(self.name) or is_azure_key


def field_part(name: str, text: str) -> RequestPart:
    return RequestPart(name, text, not may_be_a_credential(name, text))


def parts_of(url: str) -> list[RequestPart]:
    found: list[RequestPart] = []
    rewritten(url, found.append)
    return found


def secrets_in(
    url: str, named: Sequence[str] | None = None, fields: Iterable[RequestPart] = ()
) -> list[RequestPart]:
    """The parts to hide. `named` lists them by name or text, and without it they are guessed."""
    parts = [*parts_of(url), *fields]
    if named is None:
        return [part for part in parts if not part.harmless]
    secret = [part for part in parts if part.is_credential]
    for item in named:
        found = [part for part in parts if part.name == item]
        found = found or [part for part in parts if item in part.text or unquote(item) in part.text]
        if not found:
            raise ValueError("each secret part must be a parameter's name, or text in the request")
        secret += found
    return secret


def redact(url: str, named: Sequence[str] | None = None, fields: Iterable[RequestPart] = ()) -> str:
    secret = secrets_in(url, named, fields)
    return rewritten(url, lambda part: HIDDEN if part in secret else None)


def sections_of(url: str) -> tuple[str, str, str]:
    """Split a URL into its origin, path and query, exactly as they were written."""
    base, _, query = url.partition("#")[0].partition("?")
    origin = "/".join(base.split("/")[:3])
    return origin, base.removeprefix(origin), query


def segments_of(path: str) -> list[RequestPart]:
    """Split a path into parts. Each is judged by the segment before it, as in `/token/abc`."""
    texts = [unquote(segment) for segment in path.split("/")]
    names = [re.sub(r"^(projects?|predictions?)$", "model", t, flags=re.IGNORECASE) for t in texts]
    return [
        RequestPart("", text, not (text and may_be_a_credential(name, text)))
        for name, text in zip(["", *names], texts, strict=False)
    ]


def parameter_of(item: str) -> RequestPart:
    name, _, text = (unquote_plus(piece).strip() for piece in item.partition("="))
    # A token on its own, perhaps with base64's padding, reads as a name with no value.
    return field_part(name, text) if text.strip("=") else field_part("", name)


def rewritten(url: str, replace: Callable[[RequestPart], str | None]) -> str:
    """Return the URL with each part replaced by `replace(part)`, unless that is None or empty."""
    origin, path, query = sections_of(url)
    segments = path.split("/")
    for place, part in enumerate(segments_of(path)[1:], 1):
        segments[place] = replace(part) or segments[place]
    items = query.split("&")
    for place, part in enumerate(map(parameter_of, items)):
        if new := replace(part):
            items[place] = f"{items[place].partition('=')[0]}={new}" if part.name else new
    return origin + "/".join(segments) + (f"?{'&'.join(items)}" if query else "")
