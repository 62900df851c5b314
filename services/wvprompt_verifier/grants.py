"""Grants let others audit with a claim. An audit reveals probes, so the owner approves each URL."""

from fastapi import APIRouter
from sqlalchemy import select
from sqlalchemy.orm import Session

from wvprompt.audit.urls import to_list
from wvprompt.errors import NotFoundError, unconfirmed
from wvprompt.schemas.common import Page
from wvprompt.schemas.verifier import Grant, GrantRequest
from wvprompt.server.http.access import Developer
from wvprompt.server.store.paging import PagingQuery, paginate
from wvprompt.server.store.tables import Account
from wvprompt_verifier import access, schedules
from wvprompt_verifier.context import Auditor, Ctx
from wvprompt_verifier.tables import GrantRow

router = APIRouter(prefix="/claims/{claim_id}/grants", tags=["claims"])


@router.post("", status_code=201)
def grant(context: Ctx, caller: Developer, claim_id: str, request: GrantRequest) -> Grant:
    """Lets another account audit these URLs with the claim."""
    with context.db.write() as session:
        access.own_claim(session, caller, claim_id, lock=True)
        row = _row_for(session, claim_id, request.auditor)
        row.urls = to_list(request.urls)
        session.add(row)
    schedules.stop_unapproved(context, claim_id)
    return _view(row)


def require_no_loss(context: Ctx, caller: Developer, claim_id: str, request: GrantRequest) -> None:
    """Refuse a grant that drops URLs of the one it replaces, in case a page's user forgot them."""
    with context.db.read() as session:
        access.own_claim(session, caller, claim_id)
        before = to_list(_row_for(session, claim_id, request.auditor).urls)
    kept = to_list(request.urls, before)
    if lost := [url for url in before if url not in kept]:
        raise unconfirmed(
            f"This replaces the grant to {request.auditor}, who could then no longer audit "
            f"{', '.join(lost)}. Their schedules there would stop."
        )


@router.get("")
def list_grants(context: Ctx, caller: Auditor, claim_id: str, paging: PagingQuery) -> Page[Grant]:
    """Lists all of a claim's grants for its owner. An auditor sees only their own."""
    with context.db.read() as session:
        rows = select(GrantRow).filter_by(claim_id=claim_id)
        if access.claim(session, caller, claim_id).account_id != caller.account_id:
            rows = rows.filter_by(account_id=caller.account_id)
        return paginate(session, rows, GrantRow.id, paging, _view)


@router.delete("/{grant_id}", status_code=204)
def revoke_grant(context: Ctx, caller: Developer, claim_id: str, grant_id: str) -> None:
    """Revokes a grant, and stops the auditor's schedules of this claim."""
    with context.db.write() as session:
        access.own_claim(session, caller, claim_id, lock=True)
        row = session.scalar(select(GrantRow).filter_by(id=grant_id, claim_id=claim_id))
        if row is None:
            raise NotFoundError(f"This claim has no grant with the id {grant_id!r}.")
        session.delete(row)
    schedules.stop_unapproved(context, claim_id)


def _row_for(session: Session, claim_id: str, name: str) -> GrantRow:
    """The claim's grant to the named account or, if there is none, a new unsaved one."""
    if (auditor := session.scalar(select(Account).filter_by(name=name))) is None:
        raise NotFoundError(f"This verifier has no account named {name!r}.")
    row = session.scalar(select(GrantRow).filter_by(claim_id=claim_id, account_id=auditor.id))
    return row or GrantRow(claim_id=claim_id, auditor=auditor, urls=[])


def _view(row: GrantRow) -> Grant:
    return Grant(id=row.id, claim=row.claim_id, auditor=row.auditor.name, urls=to_list(row.urls))
