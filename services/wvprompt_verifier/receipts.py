"""Receipts: the owner's signed copy of a licence, from which a lost licence can be restored."""

from contextlib import suppress
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy.orm import Session

from wvprompt.errors import ConflictError, InvalidInputError
from wvprompt.evidence.signing import Signer, signed_payload
from wvprompt.schemas.verifier import HistoryEntry
from wvprompt_verifier import ordinals, versions
from wvprompt_verifier.tables import ClaimRow, SealRow

_TYPE = "application/vnd.wvprompt.receipt+json"


class Receipt(BaseModel):
    version: Literal[1, 2] = 2
    claim: str  # The id fixes both the owner and the claim's digest.
    registered_at: datetime
    licensee: str
    signs: list[int]
    drawn_at: datetime
    ordinal: int = 1  # The claim's registration number. Receipts of version 1 have none.
    nonce: str | None = None  # The first release drew signs without a nonce.
    history: list[HistoryEntry] = []
    name: str | None = None  # This and `replaces` describe the claim.
    replaces: str | None = None

    def signed(self, key: Signer) -> dict[str, Any]:
        return key.sign(self.model_dump_json(exclude_none=True).encode(), _TYPE)


def checked(envelope: dict[str, Any], key: Signer, claim: ClaimRow) -> Receipt:
    """Parse a receipt, and raise unless this verifier signed it for this claim."""
    receipt = Receipt.model_validate_json(signed_payload(envelope, _TYPE, key.public_key))
    if receipt.claim != claim.id:
        raise InvalidInputError(f"This receipt is for the claim {receipt.claim}.")
    return receipt


def restore_claim(session: Session, claim: ClaimRow, receipt: Receipt) -> None:
    """If the claim was lost and registered again, give it back its date, ordinal and version."""
    claim.created_at = min(claim.created_at, receipt.registered_at)
    if receipt.ordinal > claim.ordinal:
        claim.ordinal = ordinals.of_registration(session, claim.account_id, receipt.ordinal)
    if claim.seal_bits:  # A trained seal is drawn just before its claim is numbered.
        seal = session.get_one(SealRow, claim.seal_id)
        seal.drawn_at = min(seal.drawn_at, receipt.registered_at)
        if receipt.ordinal - 1 > seal.ordinal:
            seal.ordinal = ordinals.of_registration(session, claim.account_id, receipt.ordinal - 1)
    claim.name = claim.name or receipt.name
    if receipt.replaces and (previous := session.get(ClaimRow, receipt.replaces)):
        with suppress(ConflictError):
            versions.link(session, claim, previous)
