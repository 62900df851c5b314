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
from wvprompt.server.store.context import Context
from wvprompt.server.store.keys import Caller
from wvprompt_developer.copies import NotMadeYetError
from wvprompt_developer.jobs import get_job
from wvprompt_developer.settings import Settings
from wvprompt_developer.sharing import CALLS

LONGEST_SECONDS = 3000  # The client gives up after an hour.
_POLL_SECONDS = 1

T = TypeVar("T")


async def once_made(
    context: Context[Settings],
    caller: Caller,
    work: Callable[[], T],
    reading: Request | None = None,
) -> T:
    """Run `work`, and run it again, with all its checks, once the copies that it needs are made.

    A request that is only `reading` stops when its client hangs up. Any other is carried through.
    """
    give_up = time.monotonic() + LONGEST_SECONDS
    while True:
        try:
            return await CALLS.run(caller.account_id, work)
        except NotMadeYetError as waiting:
            job_ids = waiting.job_ids
        for job_id in job_ids:
            while (job := await in_thread(get_job, context, caller, job_id)).status in UNFINISHED:
                if reading and await reading.is_disconnected():
                    raise ClientDisconnect
                if time.monotonic() > give_up:
                    raise UnavailableError(
                        f"The job {job_id} has not made the copy yet. Ask again."
                    )
                await asyncio.sleep(_POLL_SECONDS)
            if job.status != "done":
                cause = job.error or "Its job was cancelled."
                raise ConflictError(
                    f'"{job.licensee}" has a licence, but its copy was not made. {cause}'
                )
