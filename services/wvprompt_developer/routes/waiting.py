"""A request that needs a trained copy waits for its job, and holds no thread meanwhile."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from fastapi import Request
from starlette.requests import ClientDisconnect

from wvprompt.errors import ConflictError, UnavailableError
from wvprompt.schemas.developer import UNFINISHED
from wvprompt.server.http.threads import in_thread
from wvprompt_developer.copies import NotMadeYetError
from wvprompt_developer.pools import CALLS
from wvprompt_developer.prompts import StoredPrompt, find_prompt
from wvprompt_developer.tables import JobRow

LONGEST_SECONDS = 3000  # The client gives up after an hour.
_POLL_SECONDS = 0.5

T = TypeVar("T")


async def once_made(
    prompt: StoredPrompt, work: Callable[[StoredPrompt], T], reading: Request | None = None
) -> T:
    """Run `work`, and run it again, with all its checks, once the copies that it needs are made.

    Pass a read-only request as `reading`, to stop waiting if its client hangs up. Others go on.
    """
    account, give_up = prompt.account, time.monotonic() + LONGEST_SECONDS
    while True:
        try:  # The prompt is found afresh, so that no bundle stays in memory during the wait.
            return await CALLS.run(account.id, lambda: work(find_prompt(account, prompt.id)))
        except NotMadeYetError as waiting:
            job_ids = waiting.job_ids
        for job_id in job_ids:
            while (job := await in_thread(account.get, JobRow, job_id)).status in UNFINISHED:
                if reading and await reading.is_disconnected():
                    raise ClientDisconnect
                if time.monotonic() > give_up:
                    raise UnavailableError(f"The job {job_id} has not made the copy. Ask again.")
                await asyncio.sleep(_POLL_SECONDS)
            if job.status != "done":
                cause = job.error or "Its job was cancelled."
                raise ConflictError(
                    f'"{job.licensee}" has a licence, but its copy was not made. {cause}'
                )
