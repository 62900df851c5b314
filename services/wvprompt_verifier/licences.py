"""Commit, then draw: signs come from this machine, for a claim that is already stored."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from wvprompt.audit.urls import redact
from wvprompt.claims.draws import draw_signs
from wvprompt.errors import ConflictError, InvalidInputError
from wvprompt.evidence.signing import Signer, signed_payload
from wvprompt.schemas.common import Page
from wvprompt.schemas.verifier import MAX_URLS, Licence, LicenceRequest, RestoreRequest
from wvprompt.server.store.keys import Caller
from wvprompt.server.store.paging import Paging, paginate
from wvprompt.server.store.tables import now
from wvprompt_verifier import claims
from wvprompt_verifier.context import Verifier, signer
from wvprompt_verifier.tables import ClaimRow, LicenceRow

RECEIPT_TYPE = "application/vnd.wvprompt.receipt+json"


class _Receipt(BaseModel):
    version: Literal[1] = 1
    claim: str  # The id fixes both the owner and the claim's digest.
    registered_at: datetime
    licensee: str
    signs: list[int]
    drawn_at: datetime


def issue(context: Verifier, caller: Caller, claim_id: str, request: LicenceRequest) -> Licence:
    key = signer(context)
    with context.db.write() as session:
        claim = claims.owned(session, caller, claim_id, lock=True)
        if not claim.bits:
            raise ConflictError("This claim has no probes, so a licence would have no code.")
        row = _find(session, claim, request.licensee) or _add(
            context, session, claim, request.licensee, draw_signs(claim.bits), now()
        )
        _add_urls(row, request.urls)
    return _view(context, key, claim, row)


def restore(context: Verifier, caller: Caller, claim_id: str, request: RestoreRequest) -> Licence:
    """Puts back a draw that this verifier made and has since lost. It counts against the cap."""
    key = signer(context)
    with context.db.write() as session:
        claim = claims.owned(session, caller, claim_id, lock=True)
        payload = signed_payload(request.receipt, RECEIPT_TYPE, key.public_key)
        receipt = _Receipt.model_validate_json(payload)
        if receipt.claim != claim.id:
            raise InvalidInputError(f"This receipt is for the claim {receipt.claim}.")
        row = _find(session, claim, receipt.licensee) or _add(
            context, session, claim, receipt.licensee, receipt.signs, receipt.drawn_at
        )
        if signs_of(context, row) != receipt.signs:
            raise ConflictError(f"{receipt.licensee!r} has since been given another licence.")
        # The claim too may have been lost, and registered again after this draw.
        claim.created_at = min(claim.created_at, receipt.registered_at)
        _add_urls(row, request.urls)
    return _view(context, key, claim, row)


def list_licences(
    context: Verifier, caller: Caller, claim_id: str, paging: Paging
) -> Page[Licence]:
    key = signer(context)
    with context.db.read() as session:
        claim = claims.owned(session, caller, claim_id)
        rows = select(LicenceRow).where(LicenceRow.claim_id == claim.id)
        return paginate(
            session, rows, LicenceRow.id, paging, lambda row: _view(context, key, claim, row)
        )


def signs_of(context: Verifier, row: LicenceRow) -> list[int]:
    signs: list[int] = json.loads(context.vault.open(row.sealed_signs))
    return signs


def _find(session: Session, claim: ClaimRow, licensee: str) -> LicenceRow | None:
    return session.scalar(select(LicenceRow).filter_by(claim_id=claim.id, licensee=licensee))


def _add(
    context: Verifier,
    session: Session,
    claim: ClaimRow,
    licensee: str,
    signs: list[int],
    drawn_at: datetime,
) -> LicenceRow:
    if claim.draws >= claim.licence_cap:
        raise ConflictError(
            f"This claim has issued all of its {claim.licence_cap:,} licences. "
            "Embed a new code, and register that as a new claim."
        )
    claim.draws += 1
    row = LicenceRow(
        claim_id=claim.id,
        serial=claim.draws,
        licensee=licensee,
        sealed_signs=context.vault.seal(json.dumps(signs).encode()),
        urls=[],
        drawn_at=drawn_at,
    )
    session.add(row)
    return row


def _add_urls(row: LicenceRow, urls: Sequence[str]) -> None:
    """Never removes one, or an owner could turn licensed use into an accusation."""
    listed = list(dict.fromkeys([*row.urls, *map(redact, urls)]))
    if len(listed) > MAX_URLS:
        raise InvalidInputError(f"A licence lists at most {MAX_URLS:,} URLs.")
    row.urls = listed


def _view(context: Verifier, key: Signer, claim: ClaimRow, row: LicenceRow) -> Licence:
    receipt = _Receipt(
        claim=claim.id,
        registered_at=claim.created_at,
        licensee=row.licensee,
        signs=signs_of(context, row),
        drawn_at=row.drawn_at,
    )
    return Licence(
        claim=claim.id,
        licensee=row.licensee,
        serial=row.serial,
        signs=receipt.signs,
        urls=row.urls,
        drawn_at=row.drawn_at,
        receipt=key.sign(receipt.model_dump_json().encode(), RECEIPT_TYPE),
    )
