"""The random signs that a verdict rests on, each derived from a claim and a nonce."""

import hashlib
import json
import secrets
from typing import Annotated

from pydantic import Field

Nonce = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


def new_nonce() -> str:
    return secrets.token_hex(32)


def signs_from(claim_digest: str, licensee: str, nonce: str, bits: int) -> list[int]:
    """Derive the signs of a licence's code. Issued copies depend on this, so never change it.

    Even someone who picks the claim, the name and the nonce gets only one random draw per attempt.
    """
    return _derived(["wvprompt signs 1", claim_digest, licensee, nonce], bits)


def seal_signs_from(claim_digest: str, nonce: str, bits: int) -> list[int]:
    """Derive a trained seal's signs, which come last in every licence. Never change this."""
    return _derived(["wvprompt seal signs 1", claim_digest, nonce], bits)


def _derived(fixed: list[str], bits: int) -> list[int]:
    text = json.dumps(fixed, separators=(",", ":"))
    return [1 if byte & 1 else -1 for byte in hashlib.shake_256(text.encode()).digest(bits)]


def draw_signs(bits: int) -> list[int]:
    """Fair, independent signs from the operating system's generator, for a copy with no licence."""
    return [1 if byte & 1 else -1 for byte in secrets.token_bytes(bits)]
