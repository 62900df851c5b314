"""Requeues the jobs that DBOS lists as running, but that no worker is running."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from dbos import DBOS

from wvprompt.server.jobs.heartbeat import Heartbeat

QUEUE = "jobs"
# A job that DBOS lists as this worker's, but does not run, is requeued after this many beats.
_STALLED_BEATS = 10

log = logging.getLogger(__name__)


class Recovery:
    def __init__(self, heartbeat: Heartbeat) -> None:
        self._heartbeat = heartbeat
        self._running: list[str] = []
        self._missing_for = Counter[str]()

    @contextmanager
    def running(self, job_id: str) -> Iterator[None]:
        """Mark a job as running here, since DBOS drops a job whose start or end it cannot store."""
        self._running.append(job_id)
        try:
            yield
        finally:
            self._running.remove(job_id)

    def beat(self) -> None:
        """Record a heartbeat. Requeue dead workers' jobs, and those that DBOS dropped here."""
        pending = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        if dead := self._heartbeat.beat(item.executor_id for item in pending if item.executor_id):
            log.warning("Taking over from silent workers: %s", ", ".join(dead))
            DBOS.recover_workflows(dead)
            self._heartbeat.forget(dead)

        mine = {item.workflow_id for item in pending if item.executor_id == self._heartbeat.id}
        missing = mine.difference(self._running)
        self._missing_for = Counter({job: self._missing_for[job] + 1 for job in missing})
        for job_id in missing:
            if self._missing_for[job_id] > _STALLED_BEATS:
                log.warning("Queueing job %s again: nothing runs it.", job_id)
                DBOS.resume_workflow(job_id, queue_name=QUEUE)
