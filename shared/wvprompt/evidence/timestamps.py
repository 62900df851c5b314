"""RFC 3161 time stamps: an outside witness that a claim existed before its licences."""

import hashlib
from datetime import UTC, datetime

import httpx
from asn1crypto import tsp
from cryptography import x509
from rfc3161_client import (
    HashAlgorithm,
    TimestampRequestBuilder,
    VerificationError,
    VerifierBuilder,
    decode_timestamp_response,
)

from wvprompt.errors import InvalidInputError, UnavailableError
from wvprompt.proxies import ProxyTransport


def stamp(data: bytes, url: str, roots: bytes) -> bytes:
    """Get a time stamp of `data`, checked against PEM `roots`. The authority sees only a hash."""
    request = TimestampRequestBuilder(data, HashAlgorithm.SHA256).build()
    headers = {"Content-Type": "application/timestamp-query"}
    try:
        with httpx.Client(transport=ProxyTransport(), timeout=20) as http:
            reply = http.post(url, content=request.as_bytes(), headers=headers)
        token = reply.raise_for_status().content
        stamped_at(token, hashlib.sha256(data).digest(), roots, request.nonce)
    except httpx.ProxyError as error:
        raise UnavailableError(f"The time-stamping authority is out of reach: {error}") from error
    except httpx.HTTPError as error:
        raise UnavailableError("The time-stamping authority did not answer. Try again.") from error
    except InvalidInputError as error:
        raise UnavailableError(
            f"The time-stamping authority's reply is unusable. {error}"
        ) from error
    return token


def stamped_at(token: bytes, digest: bytes, roots: bytes, nonce: int | None = None) -> datetime:
    """When an authority under these PEM `roots` saw this SHA-256 digest."""
    try:
        trusted = x509.load_pem_x509_certificates(roots)
    except ValueError:
        raise InvalidInputError("The authority's root is not a PEM certificate.") from None
    try:
        response = decode_timestamp_response(_with_sorted_certificates(token))
        VerifierBuilder(roots=trusted, nonce=nonce).build().verify(response, digest)
    except (ValueError, TypeError, KeyError, VerificationError) as error:
        raise InvalidInputError(f"The time stamp does not hold: {error}") from error
    return response.tst_info.gen_time.replace(tzinfo=UTC)


def _with_sorted_certificates(token: bytes) -> bytes:
    """Sort the certificates, since `rfc3161_client` reads only DER, in which sets are sorted.

    DigiCert and Sectigo send them unsorted. No signature covers the order, so none is broken.
    """
    response = tsp.TimeStampResp.load(token, strict=True)
    signed = response["time_stamp_token"]["content"]
    signed["certificates"] = list(signed["certificates"])  # Encoding a new set sorts it.
    return bytes(response.dump())
