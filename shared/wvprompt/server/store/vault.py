"""Encryption at rest, with AES-256-GCM under the service's secret key."""

import os

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from wvprompt.errors import NotFoundError
from wvprompt.server.settings import ServiceSettings

_VERSION = b"\x01"
_NONCE_BYTES = 12


class Vault:
    def __init__(self, secret_key: str) -> None:
        self._cipher = AESGCM(HKDF(SHA256(), 32, None, b"wvprompt").derive(secret_key.encode()))

    def seal(self, plain: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return _VERSION + nonce + self._cipher.encrypt(nonce, plain, _VERSION)

    def open(self, sealed: bytes) -> bytes:
        """Raises `InvalidTag` for bytes that were altered, or sealed under another key."""
        version, nonce = sealed[:1], sealed[1 : 1 + _NONCE_BYTES]
        return self._cipher.decrypt(nonce, sealed[1 + _NONCE_BYTES :], version)


def secret_key(settings: ServiceSettings) -> str:
    """The operator's key, or else the one that the first start made."""
    if settings.secret_key:
        return settings.secret_key.get_secret_value()
    if not settings.key_file.exists():
        raise NotFoundError(
            f"The {settings.service}'s data is encrypted, and {settings.key_file} is missing. "
            "Put that file back, or set WVPROMPT_SECRET_KEY to what it held. Each backup has it."
        )
    return settings.key_file.read_text("utf-8-sig").strip()
