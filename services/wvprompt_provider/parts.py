"""The parts of a running provider, and the FastAPI dependencies that hand them to routes."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from wvprompt.schemas.common import Role
from wvprompt.server.http.access import Allow
from wvprompt.server.store.keys import Caller
from wvprompt_provider.budgets import Allowance
from wvprompt_provider.classifier import Classifier
from wvprompt_provider.loader import Loader
from wvprompt_provider.tasks import Tasks
from wvprompt_provider.usage import UsageReports


@dataclass(frozen=True)
class Parts:
    loader: Loader
    tasks: Tasks
    classifier: Classifier
    waiting_bytes: Allowance
    usage: UsageReports


async def _parts(request: Request) -> Parts:
    parts: Parts = request.app.state.parts
    return parts


Provider = Annotated[Parts, Depends(_parts)]
Client = Annotated[Caller, Depends(Allow(Role.CLIENT, Role.DEVELOPER))]
