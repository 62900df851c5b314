"""Who may see a claim, an audit or a schedule, and who may audit which URL with a claim.

An owner sees everything that uses their claims. Another account sees the claims that were granted
to it, and the audits and schedules that it asked for.
"""

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from wvprompt.audit.suspect import Suspect
from wvprompt.audit.urls import is_approved, to_list
from wvprompt.errors import ForbiddenError, NotFoundError
from wvprompt.server.store.keys import Caller
from wvprompt_verifier.tables import AuditRow, ClaimRow, GrantRow, ScheduleRow


def claims_of(account_id: str) -> ColumnElement[bool]:
    """Selects the account's own claims, and those that were granted to it."""
    granted = select(GrantRow.claim_id).where(GrantRow.account_id == account_id)
    return (ClaimRow.account_id == account_id) | ClaimRow.id.in_(granted)


def visible_to(caller: Caller, table: type[AuditRow | ScheduleRow]) -> ColumnElement[bool]:
    own_claims = select(ClaimRow.id).filter_by(account_id=caller.account_id)
    return (table.account_id == caller.account_id) | table.claim_id.in_(own_claims)


def claim(session: Session, caller: Caller, claim_id: str, *, lock: bool = False) -> ClaimRow:
    rows = select(ClaimRow).where(ClaimRow.id == claim_id, claims_of(caller.account_id))
    row = session.scalar(rows.with_for_update(key_share=True) if lock else rows)
    if row is None:
        raise NotFoundError(f"There is no claim with the id {claim_id!r}.")
    return row


def own_claim(session: Session, caller: Caller, claim_id: str, *, lock: bool = False) -> ClaimRow:
    row = claim(session, caller, claim_id, lock=lock)
    if row.account_id != caller.account_id:
        raise ForbiddenError("Only the claim's owner may do this.")
    return row


def audit(session: Session, caller: Caller, audit_id: str) -> AuditRow:
    rows = select(AuditRow).where(AuditRow.id == audit_id, visible_to(caller, AuditRow))
    if (row := session.scalar(rows)) is None:
        raise NotFoundError(f"There is no audit with the id {audit_id!r}.")
    return row


def usable_claims(
    session: Session,
    caller: Caller,
    claim_id: str,
    suspect: Suspect | None,
    all_claims: bool,
    lock: bool = False,
) -> list[ClaimRow]:
    """The claims that a request would audit with. Raises unless the named claim may be used."""
    named = claim(session, caller, claim_id, lock=lock)
    if found := approved_claims(session, caller.account_id, named, suspect, all_claims):
        return found
    raise ForbiddenError("The claim's owner has not approved this URL for you.")


def approved_claims(
    session: Session, account_id: str, named: ClaimRow, suspect: Suspect | None, all_claims: bool
) -> list[ClaimRow]:
    """The claims that the account may send to the suspect, or none if `named` is not approved.

    `all_claims` adds the owner's other claims with the same class names, and sorts newest first.
    """

    def may_audit(row: ClaimRow) -> bool:
        if suspect is None or account_id == row.account_id:
            return True
        granted = select(GrantRow.urls).filter_by(claim_id=row.id, account_id=account_id)
        urls = to_list(session.scalar(granted) or [])
        return any(is_approved(suspect.full_url, url) for url in urls)

    def task(row: ClaimRow) -> list[str]:
        return sorted(name.casefold() for name in row.classes)

    if not may_audit(named):
        return []
    if not all_claims:
        return [named]
    rows = select(ClaimRow).filter_by(account_id=named.account_id).where(claims_of(account_id))
    newest_first = session.scalars(rows.order_by(ClaimRow.position.desc())).all()
    return [row for row in newest_first if task(row) == task(named) and may_audit(row)]
