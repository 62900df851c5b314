"""The verifier's jobs: running an audit until its next long wait, or one attempt at a webhook.

The runner runs each job id only once, so an id combines a row's id with its count of earlier jobs.
"""

from collections.abc import Iterator

from sqlalchemy.orm import Session

from wvprompt.server.jobs.queue import Queue
from wvprompt.server.jobs.runner import Jobs
from wvprompt.server.web.rendering import count
from wvprompt_verifier import audits, job, schedules, webhooks
from wvprompt_verifier.context import Ctx
from wvprompt_verifier.tables import AuditRow

_WEBHOOK = "webhook:"


def _unfinished(context: Ctx) -> list[str]:
    return [
        *(f"{_WEBHOOK}{row}:{tries}" for row, tries in webhooks.unfinished(context)),
        *(f"{row}:{pauses}" if pauses else row for row, pauses in job.unfinished(context)),
    ]


def _run(context: Ctx, job_id: str) -> Iterator[None]:
    run = webhooks.run if job_id.startswith(_WEBHOOK) else job.run
    return run(context, *_parsed(job_id))


def _fail(context: Ctx, job_id: str, message: str) -> None:
    fail = webhooks.end if job_id.startswith(_WEBHOOK) else job.fail
    fail(context, *_parsed(job_id), message)


def _parsed(job_id: str) -> tuple[str, int]:
    row, _, times = job_id.removeprefix(_WEBHOOK).partition(":")
    return row, int(times or 0)


def _title(row: AuditRow) -> str:
    """What the operator sees in the queue. It leaves out the suspect, which is confidential."""
    sent = f"Audit, {count(row.queries, 'query', 'queries')} sent"
    return f"{sent}, waiting for its API" if row.wakes_at else sent


def _cancel(session: Session, row: AuditRow) -> None:
    audits.end_as_cancelled(session, AuditRow.id == row.id, " by the verifier's operator")


JOBS = Jobs(_unfinished, _run, _fail, schedules.tick)
QUEUE = Queue(AuditRow, _title, _cancel)
