"""Numbers each registration and audit, because later attempts get a larger p-value factor.

The numbered rows are never deleted. Call these functions in a write transaction that holds the
owner's `lock_of`, so that no two attempts get the same number.
"""

from sqlalchemy import ColumnElement, func, select, union_all
from sqlalchemy.orm import Session

from wvprompt_verifier.tables import AuditRow, ClaimRow, SealRow


def lock_of(account_id: str) -> str:
    return f"ordinals {account_id}"


def of_registration(session: Session, account_id: str, had: int | None = None) -> int:
    """The next number for a claim or seal. A restored one gets the number it `had`, if free."""
    used = union_all(
        *(select(row.ordinal).where(row.account_id == account_id) for row in (ClaimRow, SealRow))
    ).subquery()
    if had and session.scalar(select(used.c.ordinal).where(used.c.ordinal == had).limit(1)) is None:
        return had
    return int(session.scalar(select(func.max(used.c.ordinal))) or 0) + 1


def of_audit(session: Session, claim: ClaimRow, host: str) -> dict[str, int]:
    """A new audit's number among this host's audits with the claim, and among those with its seal.

    The two differ for a seal of triggers, which several of an owner's claims may hold.
    """

    def following(same: ColumnElement[bool]) -> int:
        audits = select(func.count()).select_from(AuditRow).join(ClaimRow)
        return (session.scalar(audits.where(AuditRow.host == host, same)) or 0) + 1

    same_claim = same_seal = ClaimRow.id == claim.id
    if claim.seal_digest is not None:
        same_owner = ClaimRow.account_id == claim.account_id
        same_seal = same_owner & (ClaimRow.seal_digest == claim.seal_digest)
    return {"ordinal": following(same_claim), "seal_ordinal": following(same_seal)}
