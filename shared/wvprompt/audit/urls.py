"""Suspects' URLs: which are the same, and what of one may be shown."""

import re
from collections.abc import Callable
from typing import Annotated
from urllib.parse import parse_qsl, unquote_plus, urlsplit

from pydantic import AfterValidator, StringConstraints

_CREDENTIAL = re.compile(r"key|token|secret|pass|pwd|auth|cred|session|jwt|^sig|signature|^code$")
_LOOKS_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z]).{20,}")
_NAMES_A_MODEL = ("task", "model")
_HIDDEN = "REDACTED"


def _check(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # Its message may repeat a part of the URL.
        usable = False
    if not usable or not url.isprintable():
        raise ValueError("must be a full http(s) URL")
    if "@" in parts.netloc:
        raise ValueError("must hold no user name or password; send those in a header")
    return url.partition("#")[0]


Url = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=2000), AfterValidator(_check)
]


def _is_credential(name: str) -> bool:
    return bool(_CREDENTIAL.search(name.lower()))


def _is_secret(name: str, value: str) -> bool:
    return _is_credential(name) or (name not in _NAMES_A_MODEL and bool(_LOOKS_RANDOM.match(value)))


def _is_bare_secret(name: str, value: str) -> bool:
    """A token on its own, perhaps with base64's padding, reads as a name with no value."""
    return not value.strip("=") and bool(_LOOKS_RANDOM.match(name))


def secrets_in(url: str) -> list[str]:
    pairs = parse_qsl(urlsplit(url).query, keep_blank_values=True)
    bare = [name for name, value in pairs if _is_bare_secret(name, value)]
    return bare + [value for name, value in pairs if value and _is_secret(name, value)]


def _hide(url: str, unwanted: Callable[[str, str], bool]) -> str:
    def shown(pair: re.Match[str]) -> str:
        hidden = unwanted(unquote_plus(pair[1]), unquote_plus(pair[2]))
        return f"{pair[1]}={_HIDDEN}" if hidden else pair[0]

    base, mark, query = url.partition("?")
    return base + mark + re.sub(r"([^&=]+)=([^&]*)", shown, query)


def redact(url: str) -> str:
    """Hides each parameter that is named like a credential, or looks like one."""

    def shown(item: str) -> str:
        name, _, value = map(unquote_plus, item.partition("="))
        return _HIDDEN if _is_bare_secret(name, value) else item

    base, mark, query = url.partition("?")
    return _hide(base + mark + "&".join(map(shown, query.split("&"))), _is_secret)


def without_credentials(url: str) -> str:
    """Hides only what `is_approved` ignores."""
    return _hide(url, lambda name, _: _is_credential(name))


def _split(url: str) -> tuple[tuple[object, ...], list[tuple[str, str]]]:
    parts = urlsplit(url)
    port = None if parts.port == {"http": 80, "https": 443}[parts.scheme] else parts.port
    pairs = parse_qsl(parts.query, keep_blank_values=True)
    return (
        ((parts.hostname or "").rstrip("."), port, parts.path.rstrip("/")),
        [pair for pair in pairs if not _is_credential(pair[0])],
    )


def is_approved(url: str, approved: str) -> bool:
    """For an auditor's grant. Only credentials may differ, or queries could be sent elsewhere."""
    return _split(url) == _split(approved) and urlsplit(url).scheme == urlsplit(approved).scheme


def is_licensed(url: str, listed: str) -> bool:
    """For a licence. An added parameter must not make a licensee's own API look unlicensed."""
    (place, pairs), (listed_place, listed_pairs) = _split(redact(url)), _split(redact(listed))
    return place == listed_place and set(listed_pairs) <= set(pairs)
