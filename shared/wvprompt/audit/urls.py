"""How licences and grants store their URLs, and whether a stored URL covers a suspect's."""

import hashlib
import ipaddress
import posixpath
import re
import socket
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Annotated, NamedTuple
from urllib.parse import quote, unquote

import httpx
from pydantic import AfterValidator, StringConstraints

from wvprompt.audit.redaction import (
    HIDDEN,
    RequestPart,
    field_part,
    parameter_of,
    parts_of,
    rewritten,
    sections_of,
    segments_of,
)

_LONGEST = 2000
_SHORTEST_KEY = 16  # A shorter random part is hidden too, but is compared as the id of an API.
# Wildcards for any one part of a stored URL. Older lists hold `REDACTED` where they lost a part.
_ANY = ("*", HIDDEN)
_DIGEST = re.compile(rf"{HIDDEN}-[0-9a-f]{{24}}")
_PLACEHOLDER = re.compile(r"\{.*\}|<.*>|:\w+|.*\*.*")
_V2_ROUTE = re.compile(r"(.*)/v2/models/([^/]+)(/versions/[^/]+)?(/infer)?")
_DEFAULT_PORTS = {"http": 80, "https": 443}
_ALIASES = dict.fromkeys(("127.0.0.1", "0.0.0.0", "::1"), "localhost")


def _is_usable(url: str) -> bool:
    try:
        parts = httpx.URL(url)
        named = parts.scheme in ("http", "https") and re.fullmatch(r"[\w.:-]+", parts.host)
    except (httpx.InvalidURL, ValueError):  # Its message may repeat a part of the URL.
        return False
    return bool(named) and url.isprintable() and (parts.port is None or 0 < parts.port < 2**16)


def _check(url: str) -> str:
    if not _is_usable(url):
        raise ValueError("must be a full http(s) URL")
    if "@" in sections_of(url)[0]:
        raise ValueError("must hold no user name or password; send those in a header")
    return url.partition("#")[0]


Url = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=_LONGEST), AfterValidator(_check)
]


def host_of(url: str) -> str:
    """The URL's host in one spelling, whatever its case, encoding or closing dot."""
    return httpx.URL(url).host.rstrip(".")


def separate(texts: Iterable[str]) -> list[str]:
    """Split any text that holds several URLs, with commas or spaces between them."""
    urls = (re.split(r"[,;\s]+(?=https?://|$)", text, flags=re.IGNORECASE) for text in texts)
    return [url for several in urls for url in several if url]


def to_list(urls: Iterable[str], existing: Iterable[str] = ()) -> list[str]:
    """Convert URLs to the form that licences and grants store: readable, but with no credential.

    A part that may be a credential becomes a digest, which can still be compared. Earlier releases
    stored more parts as digests, so a URL that is already among `existing` keeps that spelling.
    """
    spellings = {_Target.of(url).identity(): url for url in existing}
    listed = (_listed(url) for url in separate(urls) if _is_usable(url))
    return list(
        dict.fromkeys(spellings.setdefault(_Target.of(url).identity(), url) for url in listed)
    )


def identity(url: str) -> str:
    """A key that is equal for a URL as typed, and as any release has stored it in a list."""
    return _Target.of(_listed(url)).identity()


def check_listable(url: str) -> str:
    if any(part.text == HIDDEN and not part.is_credential for part in parts_of(url)):
        raise ValueError("give the true URL, with * for a part that differs between callers")
    if len(_listed(url)) > _LONGEST:
        raise ValueError("has too many parts")
    return url


def is_approved(url: str, approved: str) -> bool:
    """Whether a grant's URL allows this one. Only credentials may differ between the two."""
    asked, listed = _Target.of(url), _Target.of(approved)
    same_shape = len(asked.path) == len(listed.path) and asked.query.keys() == listed.query.keys()
    return asked.scheme == listed.scheme and same_shape and listed.covers(asked) is True


def is_licensed(url: str, licensed: str) -> bool | None:
    """Whether the URL `licensed`, from a licence's list, covers the audited `url`.

    True means that it surely does, and False that it surely does not. None means that the two may
    be spellings of one API, depending on the server, so nobody may be accused or cleared.
    """
    asked, listed = _Target.of(url), _Target.of(licensed)
    if _any(own.covers(route) for own in listed.routes() for route in asked.routes()):
        return True
    pairs = [(listed, asked), (listed.loosened(), asked.loosened()), (listed, asked.loosened())]
    found = _any(a.covers(b) for own, other in pairs for a in own.routes() for b in other.routes())
    return False if found is False else None


class _Target(NamedTuple):
    """Where a request goes, as httpx sends it, without its credentials."""

    scheme: str
    host: str
    port: int | None  # None for the scheme's default.
    path: list[RequestPart]
    query: dict[str, list[RequestPart]]

    @classmethod
    def of(cls, url: str) -> "_Target":
        sent = httpx.URL(url)
        query: dict[str, list[RequestPart]] = {}
        for part in map(parameter_of, sections_of(str(sent))[2].split("&")):
            if part.text and not part.is_credential:
                query.setdefault(part.name, []).append(part)
        path = [part for part in segments_of(sections_of(str(sent))[1]) if part.text]
        return cls(sent.scheme, sent.host.rstrip("."), sent.port, path, query)

    def identity(self) -> str:
        """A key that is equal for two stored forms of one URL, whichever parts each has hashed."""

        def digest(part: RequestPart) -> str:
            is_kept = part.text in _ANY or _DIGEST.fullmatch(part.text)
            return part.text if is_kept else _digest(self.host, part.text)

        query = sorted((name, digest(part)) for name in self.query for part in self.query[name])
        return repr((self.scheme, self.host, self.port, list(map(digest, self.path)), query))

    def routes(self) -> Iterator["_Target"]:
        """Yield this target and, for a v2 route, the `/classify` URL of the same provider task."""
        yield self
        written = "".join(f"/{quote(part.text, safe='')}" for part in self.path)
        if v2 := _V2_ROUTE.fullmatch(written):
            path = segments_of(f"{v2[1]}/classify")[1:]
            task = field_part("task", unquote(v2[2]).strip())
            yield self._replace(path=path, query=self.query | {"task": [task]})

    def loosened(self) -> "_Target":
        """The URL as a lenient server would read it. Some decode `%2F`, and some ignore case."""
        path = "/".join(_decoded(part.text) for part in self.path).replace("\\", "/")
        path = posixpath.normpath("/" + re.sub(r";[^/]*", "", path).lstrip("/"))
        query: dict[str, list[RequestPart]] = {}
        for name, parts in self.query.items():
            query.setdefault(_loose(name), []).extend(parts)
        return self._replace(path=[part for part in segments_of(path) if part.text], query=query)

    def covers(self, asked: "_Target") -> bool | None:
        values = (self._covers_values(self.query[n], asked.query.get(n, [])) for n in self.query)
        return _all([self._is_server_of(asked), self._covers_path(asked.path), *values])

    def _is_server_of(self, asked: "_Target") -> bool | None:
        ports = {place.port or _DEFAULT_PORTS[place.scheme] for place in (self, asked)}
        if len(ports) > 1 and (self.port or asked.port):
            return False
        hosts = [_address(place.host) for place in (self, asked)]
        if hosts[0] == hosts[1]:
            return True
        names = {_ALIASES.get(host, host).removeprefix("www.") for host in hosts}
        return None if len(names) == 1 else False

    def _covers_path(self, asked: list[RequestPart]) -> bool | None:
        """A bare host, or a path that ends in `*`, covers everything below it."""
        shared = _all(map(self._covers_part, self.path, asked))
        if len(asked) == len(self.path) or not self.path:
            return shared
        if self.path[-1].text == "*" and len(asked) > len(self.path):
            return _all([shared, *(self._covers_part(self.path[-1], part) for part in asked)])
        # One path extends the other, as with a base URL and its route, or a model and its version.
        return _all([shared, None]) if asked or self.path[0].text == "*" else False

    def _covers_values(self, listed: list[RequestPart], asked: list[RequestPart]) -> bool | None:
        """Compare a parameter's values. Servers differ on repeated and missing ones, hence None."""
        found = [[self._covers_part(own, part) for part in asked] for own in listed]
        if asked and all(map(any, found)) and all(map(any, zip(*found, strict=True))):
            return True
        return False if asked and _any(map(_any, found)) is False else None

    def _covers_part(self, listed: RequestPart, asked: RequestPart) -> bool | None:
        if listed.text in _ANY:
            return None if re.search(r"^\.\.|[/\\]\.\.", asked.text) else True
        if _DIGEST.fullmatch(listed.text):
            if listed.text == _digest(self.host, asked.text):
                return True
            # If both are keys, they may be two customers' keys to one API.
            is_a_key = not asked.harmless and len(asked.text) >= _SHORTEST_KEY
            may_agree = is_a_key or listed.text == _digest(self.host, _loose(asked.text))
        elif listed.text == asked.text:
            return True
        else:
            is_a_pattern = bool(_PLACEHOLDER.fullmatch(listed.text))
            may_agree = is_a_pattern or _loose(listed.text) == _loose(asked.text)
        return None if may_agree else False


def _all(answers: Iterable[bool | None]) -> bool | None:
    """`all` in three-valued logic, where None is unknown."""
    return min(answers, key=[False, None, True].index, default=True)


def _any(answers: Iterable[bool | None]) -> bool | None:
    return max(answers, key=[False, None, True].index, default=False)


def _address(host: str) -> str:
    """Normalise an IP address, which has many spellings, such as `127.1` and `::ffff:7f00:1`."""
    with suppress(OSError, ValueError):
        return socket.inet_ntoa(socket.inet_aton(host))
    with suppress(ValueError):
        address = ipaddress.IPv6Address(host)
        return str(address.ipv4_mapped or address)
    return host


def _decoded(text: str) -> str:
    """Percent-decode until nothing changes, since each proxy on the way may decode once more."""
    while (plainer := unquote(text)) != text:
        text = plainer
    return text


def _loose(text: str) -> str:
    text = unicodedata.normalize("NFKC", _decoded(text)).casefold().strip().rstrip(".")
    return re.sub(r"^\+?0*(\d+)(\.0+)?$", r"\1", text.removesuffix(".json"))


def _listed(url: str) -> str:
    host = host_of(url)

    def kept(part: RequestPart) -> str | None:
        if part.is_credential:
            return HIDDEN
        is_a_star = part.text == "*" and "%2a" in url.lower()  # An escaped * is no wildcard.
        stays = part.harmless or part.text in _ANY or _DIGEST.fullmatch(part.text)
        return None if stays and not is_a_star else _digest(host, part.text)

    return rewritten(url, kept)


def _digest(host: str, text: str) -> str:
    return f"{HIDDEN}-{hashlib.sha256(f'{host} {text}'.encode()).hexdigest()[:24]}"
