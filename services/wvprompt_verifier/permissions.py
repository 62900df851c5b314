"""Whether the owner's licences allow the URL that an audit queried."""

from collections.abc import Iterable
from datetime import datetime

from sqlalchemy import select

from wvprompt.evidence.standing import Standing
from wvprompt_verifier import history, recovery, versions
from wvprompt_verifier.context import Ctx
from wvprompt_verifier.history import Permission
from wvprompt_verifier.tables import AuditRow, ClaimRow, LicenceRow


class Permissions:
    """What each licence of the prompt says about the audited URL.

    Build this when the audit ends, so that a URL licensed during the audit counts as licensed.
    If the owner's record may have had a gap when the audit was requested, a lost entry could have
    listed the URL or ended the licence. Then the answer is unknown, unless a licence that was drawn
    after the gap allows the URL.
    """

    def __init__(self, context: Ctx, audit: AuditRow, url: str, ended_at: datetime) -> None:
        with context.db.snapshot() as session:
            claim = session.get_one(ClaimRow, audit.claim_id)
            family = LicenceRow.claim_id.in_(versions.family(session, claim))
            rows = session.scalars(select(LicenceRow).where(family)).all()
            record = recovery.state(session, claim.account_id)
        is_whole = record.gap_at is None or (
            record.confirmed_at is not None and record.confirmed_at <= audit.created_at
        )
        self._claim_id = claim.id
        unknown = Permission(None, Standing(periods=[], unknown="restore"))
        self._unlisted = Permission(False, Standing(periods=[])) if is_whole else unknown
        self._by_name: dict[str, list[tuple[str, Permission]]] = {}
        for row in rows:
            found = history.permission(row.entries, url, audit.created_at, ended_at)
            is_older = record.gap_at is not None and row.drawn_at <= record.gap_at
            if not is_whole and (is_older or not found.allowed):
                found = unknown
            elif is_older and found.allowed is False:
                found.standing.doubted_until = record.confirmed_at
            self._by_name.setdefault(row.licensee, []).append((row.claim_id, found))

    def of(self, licensee: str | None) -> Permission:
        """This licensee's permission or, for None, the one most in the suspect's favour."""
        if licensee is None:
            every = (each for held in self._by_name.values() for _, each in held)
            return _least_accusing([*every, self._unlisted])
        held = self._by_name[licensee]
        own = _least_accusing(each for claim_id, each in held if claim_id == self._claim_id)
        other = {"other_version": not own.allowed and any(each.allowed for _, each in held)}
        return Permission(own.allowed, own.standing.model_copy(update=other))


def _least_accusing(permissions: Iterable[Permission]) -> Permission:
    def rank(each: Permission) -> tuple[int, float]:
        end = each.last_end
        return [False, None, True].index(each.allowed), end.timestamp() if end else 0

    return max(permissions, key=rank)
