"""Encryption at rest, with AES-256-GCM under the service's secret key."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from wvprompt.errors import NotFoundError
from wvprompt.server.settings import ServiceSettings

VERSION = b"\x01"
_NONCE_BYTES = 12


class Vault:
    def __init__(self, secret_key: str, retired: Sequence[str] = ()) -> None:
        """The `retired` keys only decrypt, for data that a key rotation has not yet reached."""
        self.keys = (secret_key, *retired)
        self._cipher, *self._retired = (
            AESGCM(HKDF(SHA256(), 32, None, b"wvprompt").derive(key.encode())) for key in self.keys
        )

    def encrypt(self, plain: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return VERSION + nonce + self._cipher.encrypt(nonce, plain, VERSION)

    def decrypt(self, stored: bytes) -> bytes:
        """Raises `InvalidTag` for bytes that were altered, or encrypted under another key."""
        return _decrypt(stored, [self._cipher, *self._retired])

    def reencrypt(self, stored: bytes) -> bytes | None:
        """The same data under the current key, or None unless a retired key encrypted it."""
        with suppress(InvalidTag):
            return self.encrypt(_decrypt(stored, self._retired))
        return None


def _decrypt(stored: bytes, ciphers: Sequence[AESGCM]) -> bytes:
    version, nonce = stored[:1], stored[1 : 1 + _NONCE_BYTES]
    if len(nonce) == _NONCE_BYTES:
        for cipher in ciphers:
            with suppress(InvalidTag):
                return cipher.decrypt(nonce, stored[1 + _NONCE_BYTES :], version)
    raise InvalidTag


def secret_key(settings: ServiceSettings) -> str:
    """The secret key from the settings, or else from the file that the first start made."""
    if settings.secret_key:
        return settings.secret_key.get_secret_value()
    if not settings.key_file.exists():
        raise NotFoundError(
            f"The {settings.service}'s data is encrypted, and {settings.key_file} is missing. "
            "Put that file back, or set WVPROMPT_SECRET_KEY to what it held. Each backup has it."
        )
    return read_key(settings.key_file)


def read_key(path: Path) -> str:
    return path.read_text("utf-8-sig").strip()
