"""Guards requests to users' URLs against SSRF. No other module imports ssrfguard."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from ipaddress import ip_network

import httpx
import ssrfguard
from ssrfguard.httpx import SafeTransport

from wvprompt.audit.transport import bounded_client, trust
from wvprompt.errors import BlockedError
from wvprompt.server.settings import ORIGIN, ServiceSettings


def guarded_client(
    settings: ServiceSettings,
    *,
    seconds: float = 60,
    max_reply_bytes: int = 4 << 20,
    resolver: ssrfguard.Resolver | None = None,
) -> httpx.Client:
    """A client that raises `BlockedError` for a private address, unless the operator allows it.

    It is a `bounded_client` that connects to the very address that it checked, through no proxy.
    """
    return bounded_client(_Guard(settings, resolver), seconds, max_reply_bytes)


def check_destination(
    settings: ServiceSettings, url: str, resolver: ssrfguard.Resolver | None = None
) -> None:
    """Refuse now what `guarded_client` would refuse later. A host that does not resolve passes."""
    policy = _policy(settings.allow_outgoing)
    with _explained(), suppress(OSError):
        if _origin(httpx.URL(url)) not in settings.allow_outgoing:
            ssrfguard.resolve(policy.check_url(url), policy=policy, resolver=resolver)


class _Guard(httpx.BaseTransport):
    def __init__(self, settings: ServiceSettings, resolver: ssrfguard.Resolver | None) -> None:
        self._allowed, roots = settings.allow_outgoing, trust(settings.outgoing_roots)
        policy = _policy(self._allowed)
        self._direct = httpx.HTTPTransport(verify=roots)
        self._checked = SafeTransport(policy=policy, resolver=resolver, verify=roots)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        transport = self._direct if _origin(request.url) in self._allowed else self._checked
        with _explained():
            return transport.handle_request(request)

    def close(self) -> None:
        self._direct.close()
        self._checked.close()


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
