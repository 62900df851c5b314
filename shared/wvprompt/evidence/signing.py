"""DSSE envelopes under the verifier's Ed25519 key."""

import copy
import hashlib
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from securesystemslib import exceptions
from securesystemslib.dsse import Envelope
from securesystemslib.signer import CryptoSigner, SSlibKey

from wvprompt.errors import InvalidInputError


def new_private_key() -> bytes:
    return Ed25519PrivateKey.generate().private_bytes_raw()


class Signer:
    def __init__(self, private_key: bytes) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(private_key)
        self.public_key = self._key.public_key().public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )

    def sign(self, payload: bytes, payload_type: str) -> dict[str, Any]:
        envelope = Envelope(payload, payload_type, {})
        envelope.sign(CryptoSigner(self._key))
        return envelope.to_dict()


def fingerprint(public_key: bytes) -> str:
    """The SHA-256 of the key's DER form, as from `openssl pkey -pubin -outform DER | sha256sum`."""
    der = _loaded(public_key).public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    return hashlib.sha256(der).hexdigest()


def _loaded(public_key: bytes) -> Ed25519PublicKey:
    try:
        key = serialization.load_pem_public_key(public_key)
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise InvalidInputError("The key is not an Ed25519 public key in PEM form.")
    return key


def signed_payload(envelope: Any, payload_type: str, public_key: bytes) -> bytes:
    """The payload, if this PEM key signed it as this type."""
    key = _loaded(public_key)
    try:
        # `from_dict` changes its argument, and `verify` accepts any type.
        parsed = Envelope.from_dict(copy.deepcopy(envelope))
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        raise InvalidInputError("This is not a DSSE envelope.") from None
    if parsed.payload_type != payload_type:
        raise InvalidInputError(f"The envelope does not hold {payload_type}.")
    try:
        parsed.verify([SSlibKey.from_crypto(key)], threshold=1)
    except exceptions.VerificationError:
        raise InvalidInputError(
            "The signature does not hold: the contents were altered, or another key signed them."
        ) from None
    return parsed.payload
