"""Encryption at rest, with AES-256-GCM under the service's secret key."""

import os
import secrets

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from wvprompt.files import replacing
from wvprompt.server.settings import ServiceSettings

KEY_FILE = "secret.key"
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
    """The operator's key, or else one that is made at the first start."""
    if settings.secret_key:
        return settings.secret_key.get_secret_value()
    path = settings.folder / KEY_FILE
    if not path.exists():
        with replacing(path) as file:
            file.write(secrets.token_urlsafe(32).encode())
    return path.read_text().strip()
