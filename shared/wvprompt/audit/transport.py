"""HTTP to a server that may be hostile: each reply is bounded in size and in time."""

import ssl
import time
import zlib
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import httpx

from wvprompt.errors import InvalidInputError
from wvprompt.evidence.transcript import Server
from wvprompt.proxies import ProxyTransport

# When the request that this thread is making must be over.
_deadline: ContextVar[float] = ContextVar("deadline")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
# The httpx request extension for a function to call after sending, before the reply is awaited.
MEANWHILE = "meanwhile"


def direct_client(
    roots: Path | None = None, *, seconds: float = 30, max_reply_bytes: int = 1 << 20
) -> httpx.Client:
    """A client for a user's own machine. It may call any address, through any proxy that is set."""
    return bounded_client(ProxyTransport(trust(roots)), seconds, max_reply_bytes)


def bounded_client(
    transport: httpx.BaseTransport, seconds: float, max_reply_bytes: int
) -> httpx.Client:
    """A client that follows no redirect, and limits each reply's time and size.

    A reply that is too slow, or too long once it is unpacked, raises an `httpx.TransportError`.
    A response's `extensions["server"]` identifies the server that answered.
    """
    return httpx.Client(
        transport=_Bounded(transport, seconds, max_reply_bytes),
        headers={"Accept-Encoding": "identity"},
        timeout=httpx.Timeout(seconds, connect=min(seconds, 10)),
        trust_env=False,
    )


@cache  # Reading the usual roots is slow, and a client is made for each licence.
def trust(roots: Path | None = None) -> ssl.SSLContext:
    """A TLS context that trusts the usual authorities, and those in the PEM file `roots`."""
    context = httpx.create_ssl_context()
    try:
        if roots:
            context.load_verify_locations(roots)
    except OSError:
        raise InvalidInputError(f"{roots} is not a PEM file of certificates.") from None
    return context


def failure_of(error: httpx.RequestError) -> str:
    """Why a request failed, in our own words: httpx's may repeat a URL that holds a key."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, ssl.SSLCertVerificationError):
        return f"the API's TLS certificate is not trusted ({cause.verify_message.rstrip('.')})"
    if isinstance(error, httpx.ProxyError):
        return "the API could not be reached through the proxy"
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        return "the API could not be reached"
    if isinstance(error, httpx.TimeoutException):
        return "the API took too long to answer"
    return "the API's reply was cut off, too large or malformed"


class _Bounded(httpx.BaseTransport):
    def __init__(self, inner: httpx.BaseTransport, seconds: float, max_reply_bytes: int) -> None:
        self._inner, self._seconds, self._limit = inner, seconds, max_reply_bytes

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        _deadline.set(time.monotonic() + self._seconds)
        request.extensions["trace"] = _on_event
        response = self._inner.handle_request(request)
        try:
            server = _server(response)
            body = self._read(response)
        finally:
            response.close()
        # Some servers compress a reply whatever they were asked.
        if response.headers.pop("content-encoding", "identity").lower() != "identity" and body:
            body = self._unpacked(body)
        return httpx.Response(
            response.status_code,
            headers=response.headers,
            stream=httpx.ByteStream(body),
            extensions={"server": server},
        )

    def _read(self, response: httpx.Response) -> bytes:
        body = bytearray()
        for chunk in response.iter_raw():
            body += chunk
            if len(body) > self._limit:
                raise httpx.ReadError(f"The reply is over {self._limit:,} bytes.")
        return bytes(body)

    def _unpacked(self, body: bytes) -> bytes:
        unpacker = zlib.decompressobj(_GZIP_OR_ZLIB)
        try:
            body = unpacker.decompress(body, self._limit + 1)
        except zlib.error:
            raise httpx.ReadError("The reply is compressed, and not with gzip.") from None
        if len(body) > self._limit or not unpacker.eof or unpacker.unused_data:
            raise httpx.ReadError(f"The reply is not one gzip of up to {self._limit:,} bytes.")
        return body

    def close(self) -> None:
        self._inner.close()


def _server(response: httpx.Response) -> Server | None:
    stream = response.extensions["network_stream"]
    try:
        host, port = stream.get_extra_info("server_addr")[:2]
        tls = stream.get_extra_info("ssl_object")
        pem = ssl.DER_cert_to_PEM_cert(tls.getpeercert(True)) if tls else None
    except OSError:  # The server has already reset the connection.
        return None
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    # Behind a proxy, the peer is the proxy.
    return Server(
        address=None if "proxied" in response.extensions else address, tls_certificate=pem
    )


def _on_event(event: str, info: dict[str, Any]) -> None:
    if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
        _hold_to_deadline(info["return_value"])
    elif event.endswith(".receive_response_headers.started") and (
        meanwhile := info["request"].extensions.get(MEANWHILE)
    ):
        meanwhile()


def _hold_to_deadline(stream: Any) -> None:
    """Make all reads share one deadline. httpx times each alone, so a reply could drip for ever."""
    read = stream.read

    def read_in_time(max_bytes: int, timeout: float | None = None) -> Any:
        left = max(_deadline.get() - time.monotonic(), 1e-6)
        return read(max_bytes, min(left, timeout or left))

    stream.read = read_in_time
