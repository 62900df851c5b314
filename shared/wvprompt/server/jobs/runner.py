"""Durable jobs on DBOS.

A job is a row in its service's own database, and that row is the truth. A loop in every process
hands the unfinished rows to DBOS, so a crash just after the commit loses no job, and DBOS's own
tables need no backup. DBOS sees only ids.
"""

import itertools
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import sqlalchemy as sa
from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer, SetWorkflowID, WorkflowStatus
from filelock import FileLock, Timeout

from wvprompt.errors import DiskFullError, OutageError, WvpromptError
from wvprompt.files import is_disk_full, replacing
from wvprompt.server.jobs.heartbeat import BEAT_SECONDS, Heartbeat
from wvprompt.server.settings import ServiceSettings
from wvprompt.server.store.context import Context
from wvprompt.server.store.database import JOBS_FILE, is_full

S = TypeVar("S", bound=ServiceSettings)

_QUEUE = "jobs"
# DBOS would hash the source, and an upgrade would strand the jobs that are running.
_WORKFLOW_VERSION = "1"
# How long a job may stand in this worker's name without running here.
_STALLED_SECONDS = 10
_GAVE_UP = {
    "ERROR": "A fault in the service stopped this. Its log has the cause.",
    "MAX_RECOVERY_ATTEMPTS_EXCEEDED": "This lost its worker too often. It may need more memory.",
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Jobs(Generic[S]):
    # The ids of the queued or running rows whose turn it is, oldest first. Each id is run once.
    unfinished: Callable[[Context[S]], Sequence[str]]
    # Does a job from its last checkpoint to its end, and yields after each checkpoint.
    # After a crash or an outage it is called again.
    run: Callable[[Context[S], str], Iterator[object]]
    # Records that a job failed, with a message for its owner, unless it has already ended.
    fail: Callable[[Context[S], str, str], None]


@contextmanager
def working(context: Context[S], jobs: Jobs[S]) -> Iterator[None]:
    """Run jobs in the background for the length of the block. Once in a process."""
    settings = context.settings
    with _identity(settings.folder / "workers") as id_file:
        DBOS(config=_config(context, id_file.read_text()))
        threads = _Threads(id_file.read_text())

        @DBOS.workflow(name="job", max_recovery_attempts=settings.max_recoveries)
        def job(job_id: str) -> None:
            # A recovered workflow skips its recorded steps, and the generator starts afresh.
            steps = _steps(context, jobs, job_id)
            with threads.running(job_id):
                while _advance(steps):
                    pass

        DBOS.listen_queues([_QUEUE] if settings.job_slots else [])
        DBOS.launch()
        DBOS.register_queue(
            _QUEUE,
            worker_concurrency=max(settings.job_slots, 1),
            polling_interval_sec=0.2,
            on_conflict="always_update" if settings.job_slots else "never_update",
        )
        stopping = threading.Event()
        heartbeat = Heartbeat(context.db, id_file, settings.takeover_seconds)

        def supervise() -> None:
            while not stopping.is_set():
                try:
                    _take_over(heartbeat, threads)
                    _dispatch(context, jobs, job)
                except (WvpromptError, sa.exc.SQLAlchemyError) as error:
                    log.warning("Cannot supervise jobs for now: %s", error)
                except Exception:
                    log.exception("A fault while supervising jobs.")
                context.job_added.wait(BEAT_SECONDS)
                context.job_added.clear()

        supervisor = threading.Thread(target=supervise, name="supervisor", daemon=True)
        supervisor.start()
        try:
            yield
        finally:
            stopping.set()
            context.job_added.set()
            supervisor.join(5)
            DBOS.destroy(destroy_registry=True)


class _Threads:
    """Which jobs really run here. DBOS drops one whose start or end it could not write down."""

    def __init__(self, worker_id: str) -> None:
        self._worker_id = worker_id
        self._running: list[str] = []
        self._missing_since: dict[str, float] = {}

    @contextmanager
    def running(self, job_id: str) -> Iterator[None]:
        self._running.append(job_id)
        try:
            yield
        finally:
            self._running.remove(job_id)

    def stalled(self, pending: Sequence[WorkflowStatus]) -> list[str]:
        mine = {item.workflow_id for item in pending if item.executor_id == self._worker_id}
        moment, missing = time.monotonic(), mine.difference(self._running)
        since = self._missing_since = {job: self._missing_since.get(job, moment) for job in missing}
        return [job_id for job_id in missing if moment - since[job_id] > _STALLED_SECONDS]


def _advance(steps: Iterator[bool]) -> bool:
    """One step. Its record stops a worker whose job was taken over meanwhile."""
    try:
        return DBOS.run_step({"name": "advance"}, lambda: next(steps, False))
    except sa.exc.OperationalError as error:
        if not is_full(error):
            raise
        # DBOS waits out a lost connection, but takes its own full disk for the job's fault.
        log.warning("Cannot record a job's step for now: %s", error.orig)
        time.sleep(BEAT_SECONDS)
        return True


def _steps(context: Context[S], jobs: Jobs[S], job_id: str) -> Iterator[bool]:
    while True:
        try:
            try:
                yield from (True for _ in jobs.run(context, job_id))
            except OutageError:
                raise
            except WvpromptError as error:
                jobs.fail(context, job_id, str(error))
            except OSError as error:
                if not is_disk_full(error):
                    raise
                jobs.fail(context, job_id, str(DiskFullError()))
            return
        except (OutageError, DiskFullError) as error:
            log.warning("Job %s waits: %s", job_id, error)
            time.sleep(BEAT_SECONDS)


def _take_over(heartbeat: Heartbeat, threads: _Threads) -> None:
    pending = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
    if dead := heartbeat.beat(item.executor_id for item in pending if item.executor_id):
        log.warning("Taking over from silent workers: %s", ", ".join(dead))
        DBOS.recover_workflows(dead)
        heartbeat.forget(dead)
    for job_id in threads.stalled(pending):
        log.warning("Queueing job %s again: nothing runs it.", job_id)
        DBOS.resume_workflow(job_id, queue_name=_QUEUE)


def _dispatch(context: Context[S], jobs: Jobs[S], workflow: Callable[[str], None]) -> None:
    ids = list(jobs.unfinished(context))
    if not ids:
        return
    known = DBOS.list_workflows(workflow_ids=ids, load_input=False, load_output=False)
    statuses = {item.workflow_id: item.status for item in known}
    for job_id in ids:
        if job_id not in statuses:
            with SetWorkflowID(job_id):
                DBOS.enqueue_workflow(_QUEUE, workflow, job_id)
        elif statuses[job_id] in _GAVE_UP:
            jobs.fail(context, job_id, _GAVE_UP[statuses[job_id]])


@contextmanager
def _identity(folder: Path) -> Iterator[Path]:
    """The file that holds this worker's id: the first one that no live process has locked.

    A restarted process so finds its old id, and resumes its jobs without waiting for a takeover.
    """
    folder.mkdir(exist_ok=True)
    for number in itertools.count():
        lock = FileLock(folder / f"{number}.lock", blocking=False, thread_local=False)
        try:
            held = lock.acquire()
        except Timeout:
            continue
        with held:
            id_file = folder / f"{number}.id"
            if not id_file.exists():
                with replacing(id_file) as file:
                    file.write(uuid.uuid4().hex.encode())
            yield id_file
            return


def _config(context: Context[S], worker_id: str) -> DBOSConfig:
    url = context.db.url
    if context.db.embedded:
        url = url.set(database=str(context.settings.folder.resolve() / JOBS_FILE))
    return {
        "name": f"wvprompt-{context.settings.service}",
        "system_database_url": url.render_as_string(hide_password=False),
        "executor_id": worker_id,
        "application_version": _WORKFLOW_VERSION,
        "serializer": DBOSPortableJSONSerializer(),
        "log_level": "WARNING",
    }
