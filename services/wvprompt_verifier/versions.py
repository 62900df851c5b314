"""A prompt's versions: each claim may replace one other."""

from collections.abc import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from wvprompt.errors import ConflictError
from wvprompt_verifier.tables import ClaimRow


def link(session: Session, claim: ClaimRow, previous: ClaimRow) -> None:
    """Record that `claim` replaces `previous`. It is final, as undoing it could hide a licence."""
    if claim.replaces not in (None, previous.id):
        raise ConflictError(f"This claim already replaces the claim {claim.replaces}.")
    if claim.id in (each.id for each in _and_earlier(session, previous)):
        raise ConflictError("A claim cannot replace itself, or a later version of itself.")
    claim.revision += claim.replaces is None
    claim.replaces = previous.id


def family(session: Session, claim: ClaimRow) -> set[str]:
    """The ids of all versions of the claim's prompt: those linked to it, or sharing its seal."""
    columns = select(ClaimRow.id, ClaimRow.replaces, ClaimRow.seal_digest)
    rows = session.execute(columns.filter_by(account_id=claim.account_id)).all()
    groups = [{name for name in row if name} for row in rows]
    found = {claim.id}
    while joined := [group for group in groups if group & found and not group <= found]:
        found.update(*joined)
    return {row.id for row in rows if row.id in found}


def _and_earlier(session: Session, claim: ClaimRow) -> Iterator[ClaimRow]:
    yield claim
    while claim.replaces:
        yield (claim := session.get_one(ClaimRow, claim.replaces))
