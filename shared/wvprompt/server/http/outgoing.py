"""Requests to addresses that users choose. This is the only module that knows ssrfguard."""

import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from ipaddress import ip_network
from typing import Any

import httpx
import ssrfguard
from ssrfguard.httpx import SafeTransport

from wvprompt.errors import BlockedError
from wvprompt.server.settings import ORIGIN, ServiceSettings

# When the request that this thread is making must be over.
_deadline: ContextVar[float] = ContextVar("deadline")


def guarded_client(
    settings: ServiceSettings,
    *,
    seconds: float = 60,
    max_reply_bytes: int = 4 << 20,
    resolver: ssrfguard.Resolver | None = None,
) -> httpx.Client:
    """A client that raises `BlockedError` for a private address, unless the operator allows it.

    It connects to the very address that it checked, uses no proxy and follows no redirect. A reply
    that is too long, too slow or compressed raises an `httpx.TransportError`.
    """
    return httpx.Client(
        transport=_Guard(settings.allow_outgoing, seconds, max_reply_bytes, resolver),
        headers={"Accept-Encoding": "identity"},
        timeout=httpx.Timeout(seconds, connect=min(seconds, 10)),
        trust_env=False,
    )


def check_destination(
    settings: ServiceSettings, url: str, resolver: ssrfguard.Resolver | None = None
) -> None:
    """Refuse now what `guarded_client` would refuse later. A name that is not found passes."""
    policy = _policy(settings.allow_outgoing)
    with _explained(), suppress(OSError):
        if _origin(httpx.URL(url)) not in settings.allow_outgoing:
            ssrfguard.resolve(policy.check_url(url), policy=policy, resolver=resolver)


class _Guard(httpx.BaseTransport):
    def __init__(
        self,
        allowed: tuple[str, ...],
        seconds: float,
        max_reply_bytes: int,
        resolver: ssrfguard.Resolver | None,
    ) -> None:
        self._allowed, self._seconds, self._max_reply_bytes = allowed, seconds, max_reply_bytes
        trust = _trust()
        self._direct = httpx.HTTPTransport(verify=trust)
        self._checked = SafeTransport(policy=_policy(allowed), resolver=resolver, verify=trust)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        _deadline.set(time.monotonic() + self._seconds)
        request.extensions["trace"] = _hold_to_deadline
        transport = self._direct if _origin(request.url) in self._allowed else self._checked
        with _explained():
            response = transport.handle_request(request)
        try:
            body = self._read(response)
        finally:
            response.close()
        return httpx.Response(
            response.status_code, headers=response.headers, stream=httpx.ByteStream(body)
        )

    def _read(self, response: httpx.Response) -> bytes:
        if response.headers.get("content-encoding", "identity") != "identity":
            raise httpx.ReadError("The reply is compressed, which was not asked for.")
        body = bytearray()
        for chunk in response.iter_raw():
            body += chunk
            if len(body) > self._max_reply_bytes:
                raise httpx.ReadError(f"The reply is over {self._max_reply_bytes:,} bytes.")
        return bytes(body)

    def close(self) -> None:
        self._direct.close()
        self._checked.close()


def _hold_to_deadline(event: str, info: dict[str, Any]) -> None:
    """httpx times each read alone, so a server could drip its headers or body for ever."""
    if event not in ("connection.connect_tcp.complete", "connection.start_tls.complete"):
        return
    stream = info["return_value"]
    read = stream.read

    def read_in_time(max_bytes: int, timeout: float | None = None) -> Any:
        left = max(_deadline.get() - time.monotonic(), 1e-6)
        return read(max_bytes, min(left, timeout or left))

    stream.read = read_in_time


@cache
def _trust() -> ssl.SSLContext:
    """Reading the root certificates is slow, and a client is made for each licence."""
    return httpx.create_ssl_context()


@cache
def _policy(allowed: tuple[str, ...]) -> ssrfguard.Policy:
    networks = tuple(ip_network(entry) for entry in allowed if not ORIGIN.fullmatch(entry))
    return ssrfguard.Policy(allowed_networks=networks, allowed_ports=frozenset(range(1, 65536)))


def _origin(url: httpx.URL) -> str:
    return f"{url.host}:{url.port or {'http': 80, 'https': 443}.get(url.scheme)}"


@contextmanager
def _explained() -> Iterator[None]:
    # The library's messages repeat the URL, which may hold a token, and internal addresses.
    try:
        yield
    except (ssrfguard.SSRFGuardError, httpx.InvalidURL, UnicodeError):
        raise BlockedError(
            "This service calls only http(s) URLs with no password in them, at public addresses. "
            "Its operator can allow a private address with WVPROMPT_ALLOW_OUTGOING."
        ) from None
