"""Durable jobs on DBOS.

A job is a row in its service's own database, and only that row says whether it has ended. A loop
in every process hands the unfinished rows to DBOS, so a crash just after the commit loses no job,
and DBOS's own tables need no backup. DBOS sees only ids.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Generic, TypeVar

import sqlalchemy as sa
from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer, SetWorkflowID

from wvprompt.errors import DiskFullError, OutageError, WvpromptError
from wvprompt.files import is_disk_full
from wvprompt.server.background import repeating
from wvprompt.server.jobs.heartbeat import BEAT_SECONDS, Heartbeat, identity
from wvprompt.server.jobs.recovery import QUEUE, Recovery
from wvprompt.server.settings import ServiceSettings
from wvprompt.server.store.context import Context
from wvprompt.server.store.database import JOBS_FILE, POSTGRES_OPTIONS, is_full
from wvprompt.server.store.tables import now

S = TypeVar("S", bound=ServiceSettings)

# By default DBOS takes a hash of the source, so it would not resume jobs after an upgrade.
_WORKFLOW_VERSION = "1"
_LONGEST_WAIT = 30
# The message for a job's owner, for each status with which DBOS gives up on a job.
_GAVE_UP = {
    "ERROR": "A fault in the service stopped this. Its log has the cause.",
    "MAX_RECOVERY_ATTEMPTS_EXCEEDED": "This lost its worker too often. It may need more memory.",
}
# How long DBOS's record of an ended job is kept. Without the record, a process that still saw the
# job as unfinished would start it again.
_HISTORY = timedelta(hours=1)
_PRUNE_SECONDS = 60

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Jobs(Generic[S]):
    # Returns the ids of the queued or running jobs that may run now, oldest first. Each runs once.
    unfinished: Callable[[Context[S]], Sequence[str]]
    # Runs a job from its last checkpoint to its end, and yields after each checkpoint.
    # After a crash or an outage it is called again.
    run: Callable[[Context[S], str], Iterator[object]]
    # Records that a job failed, with a message for its owner, unless it has already ended.
    fail: Callable[[Context[S], str, str], None]
    # Adds the scheduled jobs that are due. Every process calls it about once a second.
    tick: Callable[[Context[S]], None] = lambda _: None


@contextmanager
def working(context: Context[S], jobs: Jobs[S]) -> Iterator[None]:
    """Run jobs in the background during the block. A process may have only one such block."""
    settings = context.settings
    with identity(settings.folder / "workers") as id_file:
        heartbeat = Heartbeat(context.db, id_file, settings.takeover_seconds)
        recovery = Recovery(heartbeat)
        DBOS(config=_config(context, heartbeat.id))

        @DBOS.workflow(name="job", max_recovery_attempts=settings.max_recoveries)
        def job(job_id: str) -> None:
            # A recovered workflow skips its recorded steps, and the generator starts afresh.
            steps = _steps(context, jobs, job_id)
            with recovery.running(job_id):
                while _advance(steps):
                    pass

        DBOS.listen_queues([QUEUE] if settings.job_slots else [])
        DBOS.launch()
        DBOS.register_queue(
            QUEUE,
            worker_concurrency=max(settings.job_slots, 1),
            polling_interval_sec=0.2,
            on_conflict="always_update" if settings.job_slots else "never_update",
        )
        start = partial(_start_due, context, jobs, job)
        try:
            with (
                repeating("watch the workers", recovery.beat, BEAT_SECONDS),
                repeating("start jobs", start, BEAT_SECONDS, context.job_added),
                repeating("prune the jobs' history", prune, _PRUNE_SECONDS),
            ):
                yield
        finally:
            DBOS.destroy(destroy_registry=True)


def prune(keep: timedelta = _HISTORY) -> None:
    """Delete DBOS's records of ended jobs, a few at a time so that no transaction is long."""
    while old := DBOS.list_workflows(
        status=["SUCCESS", "CANCELLED", *_GAVE_UP],
        completed_before=(now() - keep).isoformat(),
        limit=100,
        load_input=False,
        load_output=False,
    ):
        DBOS.delete_workflows([item.workflow_id for item in old])


def _start_due(context: Context[S], jobs: Jobs[S], workflow: Callable[[str], None]) -> None:
    """Queue each unfinished job that DBOS does not know, and fail each that it has given up on."""
    if ids := list(jobs.unfinished(context)):
        known = DBOS.list_workflows(workflow_ids=ids, load_input=False, load_output=False)
        statuses = {item.workflow_id: item.status for item in known}
        for job_id in ids:
            if job_id not in statuses:
                with SetWorkflowID(job_id):
                    DBOS.enqueue_workflow(QUEUE, workflow, job_id)
            elif statuses[job_id] in _GAVE_UP:
                jobs.fail(context, job_id, _GAVE_UP[statuses[job_id]])
    jobs.tick(context)


def _advance(steps: Iterator[bool]) -> bool:
    """Run one step, and return whether the job goes on.

    If another worker has taken the job over, DBOS stops this worker when it records the step.
    """
    try:
        return DBOS.run_step({"name": "advance"}, lambda: next(steps, False))
    except sa.exc.OperationalError as error:
        if not is_full(error):
            raise
        # DBOS waits for a lost connection to return, but would fail the job if its disk is full.
        log.warning("Cannot record a job's step for now: %s", error.orig)
        time.sleep(BEAT_SECONDS)
        return True


def _steps(context: Context[S], jobs: Jobs[S], job_id: str) -> Iterator[bool]:
    """Run a job, and yield after each checkpoint.

    After an outage the job is retried. It fails once `outage_seconds` pass with no new checkpoint.
    """
    stuck_since = None
    while True:
        try:
            for _ in jobs.run(context, job_id):
                stuck_since = None
                yield True
            return
        except OutageError as error:
            stuck_since = stuck_since or time.monotonic()
            if (waited := time.monotonic() - stuck_since) < context.settings.outage_seconds:
                log.warning("Job %s waits: %s", job_id, error)
                time.sleep(min(BEAT_SECONDS + waited / 10, _LONGEST_WAIT))
                continue
            message = f"This gave up after waiting for {waited:,.0f} s. {error}"
        except WvpromptError as error:
            message = str(error)
        except OSError as error:
            if not is_disk_full(error):
                raise
            message = str(DiskFullError())
        try:
            return jobs.fail(context, job_id, message)
        except (OutageError, DiskFullError) as error:
            # Even the failure cannot be stored, so the job starts again when the database is back.
            log.warning("Job %s waits: %s", job_id, error)
            stuck_since = None
            time.sleep(BEAT_SECONDS)


def _config(context: Context[S], worker_id: str) -> DBOSConfig:
    config: DBOSConfig = {
        "name": f"wvprompt-{context.settings.service}",
        "executor_id": worker_id,
        "application_version": _WORKFLOW_VERSION,
        "serializer": DBOSPortableJSONSerializer(),
        "log_level": "WARNING",
    }
    url = context.db.url
    if context.db.embedded:
        url = url.set(database=str(context.settings.folder.resolve() / JOBS_FILE))
    else:
        config["db_engine_kwargs"] = {"connect_args": dict(POSTGRES_OPTIONS)}
    config["system_database_url"] = url.render_as_string(hide_password=False)
    return config
