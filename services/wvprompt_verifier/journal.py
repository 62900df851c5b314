"""Stores a running audit's progress, so that a restart loses nothing and repeats nothing."""

import time
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, Integer, bindparam, insert, select, update
from sqlalchemy.orm import Session

from wvprompt.audit.journal import Answer, Asked, Journal, Pace, StopError, Wait
from wvprompt.claims.plan import Query
from wvprompt.errors import WvpromptError
from wvprompt.evidence.renamed_labels import is_renamed
from wvprompt.evidence.transcript import Exchange
from wvprompt.schemas.verifier import Waiting
from wvprompt_verifier.audits import stored_query
from wvprompt_verifier.context import Ctx
from wvprompt_verifier.tables import FORM_VERSION, UNFINISHED, AnswerRow, AuditRow, ExchangeRow
from wvprompt_verifier.transcripts import Recorder

_CHECK_SECONDS = 1  # How often a waiting audit checks whether it was cancelled.
_ADD_EXCHANGE, _ADD_ANSWER = insert(ExchangeRow), insert(AnswerRow)
_FIND_ANSWER = select(AnswerRow.id).filter_by(
    **{name: bindparam(name) for name in ("audit_id", "view", "kind", "item")}
)


class JobOverError(Exception):
    """The job must end: its audit has a long wait, was cancelled, or was finished elsewhere."""


def held_by_job(audit_id: str, pauses: int) -> ColumnElement[bool]:
    """Selects the audit only while this job owns it, as a replaced worker may still be running."""
    return (AuditRow.id == audit_id) & (AuditRow.pauses == pauses) & UNFINISHED


class StoredJournal(Journal):
    """Stores each reply before the next request goes out, so a crash loses one at most."""

    def __init__(self, context: Ctx, audit: AuditRow, budget: int) -> None:
        super().__init__(budget, pace=Pace(**audit.pace or {}), description=audit.description)
        self._context, self._id = context, audit.id
        self.masking_key = str(audit.seed).encode()  # The seed is random and never disclosed.
        self._began_before_upgrade = audit.form.get("version", 1) < FORM_VERSION
        self._held = held_by_job(audit.id, audit.pauses)
        self._recorder = Recorder(context, audit.recorded_bytes)
        self._view = audit.view
        self._answer: dict[str, Any] | None = None
        self._exchanges: list[dict[str, Any]] = []
        # Built once, because this statement runs for every query and is slower to build than run.
        spent = bindparam("spent", type_=Integer)
        self._advance = (
            update(AuditRow)
            .where(self._held, (spent == 0) | (AuditRow.queries < budget))
            .values(queries=AuditRow.queries + spent)
            .returning(AuditRow.id)
        )

    def note(self, *conditions: ColumnElement[bool], **values: Any) -> None:
        """Store the replies so far, and then the audit's `values` if the conditions hold."""
        with self._context.db.write() as session:
            if not self._write_replies(session, spent=0):
                raise JobOverError
            if values:
                changed = update(AuditRow).where(self._held, *conditions).values(values)
                session.connection().execute(changed)

    def spend(self) -> None:
        if self._recorder.is_full:
            raise StopError("the API's replies filled the audit's transcript")
        with self._context.db.quick_write() as session:
            if self._write_replies(session, spent=1):
                return
        self.note()  # This raises if the audit has ended. Otherwise the budget ran out.
        raise StopError(f"the audit spent its budget of {self.budget:,} queries")

    def keep_pace(self, pace: Pace) -> None:
        self.note(pace=pace.model_dump(mode="json"))

    def keep_description(self, description: dict[str, Any]) -> None:
        self.description = description
        self.note(description=description)

    def sleep(self, wait: Wait) -> None:
        until, left = datetime.fromtimestamp(wait.until, UTC), wait.until - time.time()
        if left > min(_CHECK_SECONDS, hold_seconds := self._context.settings.hold_seconds):
            why = Waiting(reason=wait.kind, until=until, message=wait.reason)
            if wait.can_leave and left > hold_seconds:
                asleep = {"pauses": AuditRow.pauses + 1, "wakes_at": until}
                self.note(waiting=why.model_dump(mode="json"), **asleep)
                raise JobOverError
            self.note(waiting=why.model_dump(mode="json"))
        time.sleep(max(0, min(left, _CHECK_SECONDS)))

    def add_exchange(self, exchange: Exchange, asked: Asked | None) -> None:
        encrypted = self._recorder.encrypted(exchange, asked)
        self._exchanges.append({"audit_id": self._id, "sealed": encrypted})

    def add_answer(self, view: str, query: Query, answer: Answer) -> None:
        label, problem = (text and self._context.vault.encrypt(text.encode()) for text in answer)
        sealed = {"sealed_label": label, "sealed_problem": problem}
        self._view = view
        self._answer = {"audit_id": self._id, "view": view, **query._asdict(), **sealed}

    def answers(self, view: str) -> dict[Query, Answer]:
        self.note()
        with self._context.db.read() as session:
            rows = session.scalars(select(AnswerRow).filter_by(audit_id=self._id, view=view))
            stored = [stored_query(self._context, row) for row in rows]
        if self._began_before_upgrade and any(is_renamed(each.label) for each in stored):
            raise WvpromptError(
                "An earlier release began this audit, and stored some answers under other names. "
                "Ask for the audit again."
            )
        return {Query(each.kind, each.item): Answer(each.label, each.problem) for each in stored}

    def _write_replies(self, session: Session, spent: int) -> bool:
        """Store the replies and count `spent` queries. False if the audit or its budget is over."""
        connection = session.connection()
        progress = {"spent": spent, "recorded_bytes": self._recorder.size, "view": self._view}
        # The update locks the audit's row. If two workers sent a query, the first answer is kept.
        if connection.scalar(self._advance, progress) is None:
            return False
        answer, exchanges = self._answer, self._exchanges
        self._answer, self._exchanges = None, []
        if exchanges:
            connection.execute(_ADD_EXCHANGE, exchanges)
        if answer and connection.scalar(_FIND_ANSWER, answer) is None:
            connection.execute(_ADD_ANSWER, answer)
        return True
