"""Has DBOS queue a job again if it lists that job as running, while nothing runs it."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from dbos import DBOS

from wvprompt.server.jobs.heartbeat import Heartbeat

QUEUE = "jobs"
# For how many beats DBOS may list a job as this worker's, while it does not run here.
_STALLED_BEATS = 10

log = logging.getLogger(__name__)


class Recovery:
    def __init__(self, heartbeat: Heartbeat) -> None:
        self._heartbeat = heartbeat
        self._running: list[str] = []
        self._missing_for = Counter[str]()

    @contextmanager
    def running(self, job_id: str) -> Iterator[None]:
        """Track what really runs here, as DBOS drops a job whose start or end it cannot store."""
        self._running.append(job_id)
        try:
            yield
        finally:
            self._running.remove(job_id)

    def beat(self) -> None:
        """Say that this worker lives. Requeue the jobs of dead workers, and those dropped here."""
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
