"""Decides which requests go through the proxy that the environment names."""

import socket
import ssl
from ipaddress import ip_address
from urllib.request import getproxies, proxy_bypass

import httpx
from socksio import SOCKSError


def is_local(host: str) -> bool:
    """Whether `host` is this machine. DNS is not asked, because behind a proxy it may be wrong."""
    try:
        number = socket.getaddrinfo(host, None, flags=socket.AI_NUMERICHOST)[0][4][0]
    except (OSError, UnicodeError):
        name = host.rstrip(".")
        return name.rpartition(".")[2] == "localhost" or name == socket.gethostname().lower()
    address = ip_address(number)
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


class ProxyTransport(httpx.BaseTransport):
    """Follows `HTTPS_PROXY` and the like. Unlike httpx, it reaches this machine with no proxy."""

    def __init__(self, verify: ssl.SSLContext | bool = True) -> None:
        self._verify = verify
        self._transports: dict[str | None, httpx.HTTPTransport] = {}

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        url, proxies = request.url, getproxies()
        kind = url.scheme if url.scheme in proxies else "all"
        if kind not in proxies or is_local(url.host) or proxy_bypass(url.netloc.decode()):
            return self._through(None).handle_request(request)
        proxy = proxies[kind] if "://" in proxies[kind] else f"http://{proxies[kind]}"
        try:
            response = self._through(proxy).handle_request(request)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, SOCKSError) as error:
            raise httpx.ProxyError(
                f"The connection through the proxy in {kind.upper()}_PROXY failed: {error}. "
                f"Correct that variable, or add {url.host} to NO_PROXY."
            ) from error
        response.extensions["proxied"] = True
        return response

    def _through(self, proxy: str | None) -> httpx.HTTPTransport:
        if proxy not in self._transports:
            try:
                self._transports[proxy] = httpx.HTTPTransport(self._verify, proxy=proxy)
            except (ValueError, httpx.InvalidURL):
                # The library's message may repeat the proxy's password.
                raise httpx.ProxyError("it is no http://, https:// or socks5:// URL") from None
        return self._transports[proxy]

    def close(self) -> None:
        for transport in self._transports.values():
            transport.close()
