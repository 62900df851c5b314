"""Claims: stored once, before any draw, and never changed."""

import hashlib
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from pydantic import ValidationError
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from wvprompt import images
from wvprompt.audit.cost import Sizes
from wvprompt.claims.claim import Claim
from wvprompt.errors import InvalidInputError, explain
from wvprompt.evidence import timestamps
from wvprompt.schemas.common import Page
from wvprompt.schemas.verifier import ClaimInfo, NameRequest
from wvprompt.server.http.access import Developer
from wvprompt.server.http.threads import in_thread
from wvprompt.server.store import trash
from wvprompt.server.store.paging import PagingQuery, paginate
from wvprompt_verifier import access, ordinals, record_log, recovery, seals, versions
from wvprompt_verifier.context import Auditor, Ctx, derived_secret
from wvprompt_verifier.tables import ClaimRow, claim_file

router = APIRouter(prefix="/claims", tags=["claims"])


async def _as_sent(
    body: Claim,
    request: Request,
    verbatim: Annotated[bool, Query(description="Store and hash the very bytes sent.")] = False,
) -> Claim:
    try:
        return await in_thread(Claim.from_bytes, await request.body()) if verbatim else body
    except ValidationError as error:
        raise InvalidInputError(explain(error)) from None


@router.post("", status_code=201, name="register_claim")
def register(
    context: Ctx, caller: Developer, claim: Annotated[Claim, Depends(_as_sent)]
) -> ClaimInfo:
    """Registers a claim, which is never changed or deleted. Sent again, it gives the same id."""
    digest = claim.digest()
    # The id is a hash of the owner and the contents, so a repeat gains no new licences.
    claim_id = hashlib.sha256(f"{caller.account_id} {digest}".encode()).hexdigest()[:24]
    with context.db.read() as session:
        is_known = session.get(ClaimRow, claim_id) is not None
    if is_known:
        info = get(context, caller, claim_id)
        if info.lost:
            context.put_encrypted(claim_file(claim_id), claim.to_bytes())
            info.lost = False
        return info

    for name, pngs in claim.pictures().items():
        for index, png in enumerate(pngs):
            try:
                images.decode(png)
            except InvalidInputError as error:
                raise InvalidInputError(f"{name}.{index}: {error}") from error
    content, settings, time_stamp = claim.to_bytes(), context.settings, None
    if settings.time_stamp_url and settings.time_stamp_roots:
        roots = settings.time_stamp_roots.read_bytes()
        time_stamp = timestamps.stamp(content, settings.time_stamp_url, roots)

    trash.expect(context, claim_file(claim_id), ClaimRow, claim_id)
    context.put_encrypted(claim_file(claim_id), content)
    row = ClaimRow(
        id=claim_id,
        account_id=caller.account_id,
        digest=digest,
        classes=claim.classes,
        bits=claim.code_bits,
        seal_bits=claim.seal_bits,
        has_trigger=claim.trigger is not None,
        licence_cap=claim.licence_cap,
        time_stamp=time_stamp,
        seal_digest=claim.seal.digest() if claim.seal else digest if claim.seal_bits else None,
        sizes=Sizes.of(claim).model_dump(),
    )
    # A trained seal's nonce is derived from the claim's id. A claim that is lost in a restore and
    # registered again thus keeps its seal, while each new nonce still costs a registration.
    nonce, account = derived_secret(context, f"wvprompt seal nonce 1 {claim_id}"), caller.account_id
    with record_log.writing(context, account) as session:
        trash.spare(session, claim_file(claim_id))
        if session.get(ClaimRow, claim_id) is None:  # Two requests may have raced to register it.
            if claim.seal_bits:
                row.seal_id = seals.add(context, session, account, digest, nonce, lost=None).id
            elif row.seal_digest and (drawn := claim.seal_draw):
                seal = seals.witnessed(context, session, account, row.seal_digest, drawn)
                row.seal_id = seal.id if seal else None
            row.ordinal = ordinals.of_registration(session, account)
            session.add(row)
    return get(context, caller, claim_id)


@router.get("/{claim_id}", name="get_claim")
def get(context: Ctx, caller: Auditor, claim_id: str) -> ClaimInfo:
    with context.db.read() as session:
        info = _view(session, row := access.claim(session, caller, claim_id))
        if row.account_id == caller.account_id:
            info.versions = sorted(versions.family(session, row) - {row.id})
    info.lost = not context.storage.has(claim_file(claim_id))
    return info


@router.post("/{claim_id}/name")
def name_claim(context: Ctx, caller: Developer, claim_id: str, request: NameRequest) -> ClaimInfo:
    """Sets the claim's display name. Its digest and id stay as they are."""
    with record_log.writing(context, caller.account_id) as session:
        row = access.own_claim(session, caller, claim_id)
        row.revision += row.name != request.name
        row.name = request.name
    return get(context, caller, claim_id)


@router.get("")
def list_claims(context: Ctx, caller: Auditor, paging: PagingQuery) -> Page[ClaimInfo]:
    """Your own claims, and those that you may audit."""
    with context.db.read() as session:
        rows = select(ClaimRow).where(access.claims_of(caller.account_id))
        return paginate(session, rows, ClaimRow.position, paging, lambda row: _view(session, row))


def neighbours(context: Ctx, caller: Auditor, claim: ClaimInfo) -> list[ClaimInfo]:
    """The versions just before and after this claim, of those that the caller may see."""
    linked = (ClaimRow.id == claim.replaces) | (ClaimRow.replaces == claim.id)
    rows = select(ClaimRow).where(linked, access.claims_of(caller.account_id))
    with context.db.read() as session:
        return [_view(session, row) for row in session.scalars(rows.order_by(ClaimRow.position))]


def load(context: Ctx, claim_id: str) -> Claim:
    return Claim.from_bytes(context.get_decrypted(claim_file(claim_id)))


def sizes_of(context: Ctx, row: ClaimRow) -> Sizes:
    """The claim's image counts. Release 0.1.0 stored none, so those are filled in on first use."""
    if row.sizes:
        return Sizes.model_validate(row.sizes)
    sizes = Sizes.of(load(context, row.id))
    with context.db.write() as session:
        session.execute(update(ClaimRow).filter_by(id=row.id).values(sizes=sizes.model_dump()))
    return sizes


def _view(session: Session, row: ClaimRow) -> ClaimInfo:
    record = recovery.state(session, row.account_id)
    return row.as_reply(
        ClaimInfo,
        owner=row.owner.name,
        has_seal=row.seal_digest is not None,
        witnessed=row.seal_id is not None,
        licences=row.draws,
        time_stamped=row.time_stamp is not None,
        registered_at=row.created_at,
        restored_at=record.gap_at,
        confirmed=record.confirmed,
    )
