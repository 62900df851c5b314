"""Stores and finds the random draws of seals.

A trained seal is drawn when its claim is registered. The second release drew a seal of triggers
before registration, so such a claim carries the receipt of that draw.
"""

import secrets
from datetime import datetime
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from wvprompt.claims.seal import SealDraw
from wvprompt.errors import InvalidInputError
from wvprompt.evidence.signing import signed_payload
from wvprompt.server.store.tables import new_id, now
from wvprompt_verifier import ordinals
from wvprompt_verifier.context import Ctx, signer
from wvprompt_verifier.tables import ClaimRow, SealRow

RECEIPT_TYPE = "application/vnd.wvprompt.seal-receipt+json"


class _Receipt(BaseModel):
    version: Literal[1] = 1
    account: str
    digest: str
    nonce: str
    ordinal: int
    drawn_at: datetime


def trained_nonce(context: Ctx, session: Session, claim: ClaimRow) -> str | None:
    """The nonce of the claim's trained seal, or None if it has no such seal."""
    return nonce_of(context, session.get_one(SealRow, claim.seal_id)) if claim.seal_bits else None


def witnessed(
    context: Ctx, session: Session, account: str, digest: str, drawn: SealDraw
) -> SealRow | None:
    """Find a draw's row, or restore it from its receipt. None unless this verifier drew it."""
    # A seal has two draws only if the first was lost for a time. Each has its own ordinal.
    draws = select(SealRow).filter_by(account_id=account, digest=digest).order_by(SealRow.drawn_at)
    for row in session.scalars(draws).all():
        if secrets.compare_digest(nonce_of(context, row), drawn.nonce):
            return row
    try:
        payload = signed_payload(drawn.receipt, RECEIPT_TYPE, signer(context).public_key)
    except InvalidInputError:  # There is no receipt, or another verifier signed it.
        return None
    kept = _Receipt.model_validate_json(payload)
    if (kept.account, kept.digest, kept.nonce) != (account, digest, drawn.nonce):
        return None
    return add(context, session, account, digest, kept.nonce, kept)


def add(
    context: Ctx, session: Session, account: str, digest: str, nonce: str, lost: _Receipt | None
) -> SealRow:
    """Record a new draw, or restore a lost draw from its receipt, `lost`."""
    row = SealRow(
        id=new_id(),
        account_id=account,
        digest=digest,
        sealed_nonce=context.vault.encrypt(nonce.encode()),
        ordinal=ordinals.of_registration(session, account, lost.ordinal if lost else None),
        drawn_at=lost.drawn_at if lost else now(),
    )
    session.add(row)
    session.flush()
    return row


def nonce_of(context: Ctx, row: SealRow) -> str:
    return context.vault.decrypt(row.sealed_nonce).decode()
