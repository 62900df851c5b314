"""Decides whose job runs next. A turn is the time that a job runs before it yields to another.

Accounts take turns. An account's own jobs go in order, except that `can_wait` jobs go last.
The job runner never repeats an id, so each turn has its own. The runner is given only the running
jobs and the next one, because its own queue is first come, first served.
"""

from collections import Counter
from typing import NamedTuple, Self

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from wvprompt.server.store.context import Context
from wvprompt.server.store.tables import now
from wvprompt_developer.settings import Settings
from wvprompt_developer.tables import JobRow

_LOCK = "turns"


class Turn(NamedTuple):
    job_id: str
    number: int

    @property
    def id(self) -> str:
        return f"{self.job_id}.{self.number}" if self.number else self.job_id

    @classmethod
    def of(cls, turn_id: str) -> Self:
        job_id, _, number = turn_id.partition(".")
        return cls(job_id, int(number or 0))


def due(context: Context[Settings]) -> list[str]:
    """The ids of the turns that are running, and of the next one."""
    running = select(JobRow.id, JobRow.turn).filter_by(status="running").order_by(JobRow.id)
    with context.db.read() as session:
        turns = [Turn(*row) for row in session.execute(running)]
        if first := _first_in_line(session):
            turns.append(Turn(first.id, first.turn))
    return [turn.id for turn in turns]


def begin(context: Context[Settings], turn: Turn) -> bool:
    """Start the turn. Return False if it is over, or if another job is now first in line."""
    with context.db.write(_LOCK) as session:
        row = session.get_one(JobRow, turn.job_id, with_for_update=True)
        if row.turn == turn.number and row.status == "queued":
            if row is _first_in_line(session):
                row.status, row.served_at = "running", now()
            else:
                row.turn += 1
    context.job_added.set()  # Another is now first in line.
    return row.turn == turn.number and row.status == "running"


def give_way(context: Context[Settings], turn: Turn, *, early: bool = False) -> bool:
    """Queue the job again, if a waiting account has fewer jobs running. Call it at a checkpoint.

    If the turn is not used up (`early`), yield only to a job that has never run and may be short.
    """
    with context.db.write(_LOCK) as session:
        row = session.get_one(JobRow, turn.job_id, with_for_update=True)
        first, running = _first_in_line(session), _running(session)
        if not (first and row.turn == turn.number and row.status == "running"):
            return False
        if running[first.account_id] >= running[row.account_id] or (early and first.served_at):
            return False
        row.status, row.turn, row.served_at = "queued", row.turn + 1, now()
        waiting = {"stage": "waiting for its next turn", "seconds_left": None}
        row.progress = row.progress | waiting | {"done": 0, "total": 0}
    return True


def _first_in_line(session: Session) -> JobRow | None:
    """The next job of the account that has the fewest running, and has waited longest."""
    queues = JobRow.account_id, JobRow.can_wait
    oldest = select(*queues, func.min(JobRow.id)).filter_by(status="queued").group_by(*queues)
    if not (waiting := session.execute(oldest).all()):
        return None
    latest = select(JobRow.account_id, func.max(JobRow.served_at)).group_by(JobRow.account_id)
    latest = latest.where(JobRow.account_id.in_({account for account, _, _ in waiting}))
    served = {account: at.timestamp() if at else 0 for account, at in session.execute(latest)}
    running = _running(session)
    *_, job_id = min((running[who], served[who], can_wait, id_) for who, can_wait, id_ in waiting)
    return session.get_one(JobRow, job_id)


def _running(session: Session) -> Counter[str]:
    return Counter(session.scalars(select(JobRow.account_id).filter_by(status="running")))
