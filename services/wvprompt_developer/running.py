"""What every kind of job needs while it runs: its row, its progress, its checkpoint and its end."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Protocol, TypeVar

from sqlalchemy.orm import Session

from wvprompt.errors import NotFoundError
from wvprompt.progress import Progress
from wvprompt.schemas.developer import UNFINISHED
from wvprompt.server.store import trash
from wvprompt.server.store.context import Context
from wvprompt_developer.account import Account
from wvprompt_developer.jobs import end_job, folder_of, job_view
from wvprompt_developer.prompts import find_prompt
from wvprompt_developer.reporting import JobEndedError, Reporter
from wvprompt_developer.settings import Settings
from wvprompt_developer.tables import JobRow, PromptRow
from wvprompt_developer.turns import Turn


class Work(Protocol):
    @property
    def done(self) -> bool: ...

    def advance(self, progress: Progress) -> None: ...

    def checkpoint(self) -> bytes: ...


W = TypeVar("W", bound=Work)


class Run:
    """One turn of a job (see `turns`). `job` is a snapshot from the start of the turn."""

    def __init__(self, context: Context[Settings], turn: Turn) -> None:
        with context.db.read() as session:
            row = session.get_one(JobRow, turn.job_id)
        self.context, self.account = context, Account(context, row.account_id)
        self.job, self.licence_id = job_view(context, row), row.licence_id
        self.source = find_prompt(self.account, row.source_id) if row.source_id else None
        self.progress = Reporter(context.db, turn)

    def warn(self, warnings: Sequence[str]) -> None:
        with self.context.db.write() as session:
            row = session.get_one(JobRow, self.job.id)
            row.warnings = list(dict.fromkeys([*row.warnings, *warnings]))

    def in_steps(self, resume: Callable[[bytes | None], W]) -> Generator[None, None, W]:
        """Resume the work from its checkpoint, yield after each new one, and return it finished."""
        key, checkpoint = f"{folder_of(self.job.id)}/checkpoint", None
        with suppress(NotFoundError):
            checkpoint = self.context.get_decrypted(key)
        work = resume(checkpoint)
        while not work.done:
            work.advance(self.progress)
            self.context.put_encrypted(key, work.checkpoint())
            if not work.done:  # Finished work is delivered in the same turn.
                yield
        return work

    @contextmanager
    def delivering(self, key: str) -> Iterator[tuple[Session, JobRow]]:
        """Let the block record the result stored at `key`, and end the job in the same transaction.

        If two workers finish the same job, only the first one's result is kept.
        """
        with self.context.db.write() as session:
            if self.source:  # Starting a copy's job takes this lock too.
                session.get(PromptRow, self.source.id, with_for_update=True)
            row = session.get_one(JobRow, self.job.id, with_for_update=True)
            if row.status in UNFINISHED:
                trash.spare(session, key)
                yield session, row
                return end_job(session, row, "done")
            trash.discard(session, key)
        raise JobEndedError
