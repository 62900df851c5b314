"""A task audit: one ordinary audit of a suspect with each of an owner's claims for a task.

Each claim's p-value already allows for the owner's other claims, so the combined verdict needs no
further factor.
"""

from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter
from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from wvprompt.errors import NotFoundError
from wvprompt.schemas.verifier import Audit, TaskAudit
from wvprompt_verifier import access, audits
from wvprompt_verifier.context import Auditor, Ctx
from wvprompt_verifier.tables import AuditRow

router = APIRouter(prefix="/task-audits", tags=["audits"])

_STATED = {"verdict", "p_value", "licensee", "authorised", "listed", "lapsed", "level", "paper"}
_LICENSED_FIRST = [True, None, False]


@router.get("/{task_audit_id}", name="get_task_audit")
def get(context: Ctx, caller: Auditor, task_audit_id: str) -> TaskAudit:
    with context.db.read() as session:
        if not (parts := members(session, task_audit_id, access.visible_to(caller, AuditRow))):
            raise NotFoundError(f"There is no task audit with the id {task_audit_id!r}.")
        return combine(task_audit_id, parts)


@router.post("/{task_audit_id}/cancel", name="cancel_task_audit")
def cancel(context: Ctx, caller: Auditor, task_audit_id: str) -> TaskAudit:
    """Cancels the task audit's unfinished audits."""
    audits.cancel_all(context, caller, get(context, caller, task_audit_id).audits)
    return get(context, caller, task_audit_id)


def members(session: Session, task_audit_id: str, *conditions: ColumnElement[bool]) -> list[Audit]:
    """A task audit's audits. They share an auditor and an owner, so who sees one may see all."""
    rows = select(AuditRow).filter_by(task_audit=task_audit_id).where(*conditions)
    return [audits.view(row) for row in session.scalars(rows.order_by(AuditRow.id)).all()]


def combine(task_audit_id: str, parts: Sequence[Audit]) -> TaskAudit:
    ends = [part.finished_at for part in parts if part.finished_at]
    has_ended = len(ends) == len(parts)
    has_begun = any(part.status != "queued" for part in parts)
    unfinished = {"status": "running" if has_begun else "queued", "summary": None}
    return TaskAudit(
        id=task_audit_id,
        created_at=parts[0].created_at,
        finished_at=max(ends) if has_ended else None,
        queries=sum(part.queries for part in parts),
        audits=list(parts),
        **(_combined_verdict(parts) if has_ended else unfinished),
    )


def _combined_verdict(parts: Sequence[Audit]) -> dict[str, Any]:
    """Combine the verdicts. Give none if an audit has none, as its licence might allow this use."""
    for status, what in (("cancelled", "was cancelled"), ("failed", "failed at the verifier")):
        if any(part.status == status for part in parts):
            missing = f"An audit {what}, so there is no combined verdict."
            return {"status": status, "summary": missing}
    leading = min(parts, key=_rank)
    summary = leading.summary
    if len(parts) > 1:
        agreeing = sum(part.verdict == leading.verdict for part in parts)
        finding = {
            "copy": "found a copy",
            "inconclusive": "could not decide, and none found a copy",
            "no_evidence": "found no evidence",
        }[str(leading.verdict)]
        summary = f"Of the audits of {len(parts):,} claims, {agreeing:,} {finding}. {summary}"
    if any(part.authorised is False and part is not leading for part in parts):
        summary = f"{summary} Another audit names a licence that does not allow this URL."
    stated = leading.model_dump(include=_STATED)
    return {"status": "done", "summary": summary, "leading": leading.id, **stated}


def _rank(audit: Audit) -> tuple[int, int, bool, bool, float]:
    """Sort key: `copy` first and, among copies, the least accusing, then one naming a licensee."""
    verdict = ["copy", "inconclusive", "no_evidence"].index(str(audit.verdict))
    allowed = audit.authorised if audit.licensee else audit.listed
    accusing = _LICENSED_FIRST.index(allowed), audit.lapsed is None
    return verdict, *accusing, audit.licensee is None, audit.p_value or 0
