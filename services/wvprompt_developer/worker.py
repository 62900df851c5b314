"""Runs each kind of job for a turn, from its last checkpoint."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress

from wvprompt.allocator import return_freed_memory
from wvprompt.progress import Update
from wvprompt.schemas.developer import UNFINISHED, JobKind
from wvprompt.server.jobs.runner import Jobs
from wvprompt.server.store import trash
from wvprompt.server.store.context import Context
from wvprompt_developer import attacks, copies, protecting, training, turns
from wvprompt_developer.jobs import end_job, folder_of
from wvprompt_developer.reporting import JobEndedError
from wvprompt_developer.running import Run
from wvprompt_developer.settings import Settings
from wvprompt_developer.tables import JobRow
from wvprompt_developer.turns import Turn

# Each kind yields after every checkpoint, and ends its own job.
_KINDS: dict[JobKind, Callable[[Run], Generator[None]]] = {
    "train": training.run_training,
    "embed": training.run_training,
    "protect": protecting.run_protecting,
    "attack": attacks.run_attacks,
    "copy": copies.run_copy,
}


def _run(context: Context[Settings], turn_id: str) -> Iterator[None]:
    turn = Turn.of(turn_id)
    if turns.begin(context, turn):
        with suppress(JobEndedError):
            yield from _take(context, turn)
        return_freed_memory()
    # A cancel may have cleared the job's folder just before one more checkpoint was written.
    with context.db.write() as session:
        if session.get_one(JobRow, turn.job_id).status not in UNFINISHED:
            trash.discard(session, folder_of(turn.job_id))
    trash.empty(context)


def _take(context: Context[Settings], turn: Turn) -> Iterator[None]:
    run, began, shortest = Run(context, turn), time.monotonic(), 0.0
    run.progress(Update("starting", 0, 0))
    with closing(_KINDS[run.job.kind](run)) as checkpoints:
        for _ in checkpoints:
            yield
            taken = time.monotonic() - began
            # Each turn reopens the dataset, so run for at least twice the first checkpoint's time.
            shortest = shortest or 2 * taken
            early = taken < context.settings.turn_seconds
            if taken >= shortest and turns.give_way(context, turn, early=early):
                return


def _fail(context: Context[Settings], turn_id: str, message: str) -> None:
    turn = Turn.of(turn_id)
    with context.db.write() as session:
        row = session.get_one(JobRow, turn.job_id, with_for_update=True)
        if row.status in UNFINISHED and row.turn == turn.number:
            end_job(session, row, "failed", message)
    trash.empty(context)


JOBS = Jobs(turns.due, _run, _fail)
