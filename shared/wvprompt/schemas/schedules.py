"""The verifier's requests and replies about repeated audits, and the events sent to webhooks."""

import re
from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field

from wvprompt.audit.urls import Url
from wvprompt.evidence.outcome import Verdict
from wvprompt.evidence.request import RequestForm
from wvprompt.evidence.standing import Lapse
from wvprompt.schemas.verifier import AllClaims, VerifyRequest

_UNITS = {"week": 7 * 86_400, "day": 86_400, "hour": 3600, "minute": 60, "second": 1}


def _seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    if not (found := re.fullmatch(r"(\d{1,9}) ?([smhdw]?)", value.strip())):
        raise ValueError("must be a number of seconds, or such as 30m, 6h, 1d or 2w")
    return int(found[1]) * next(n for unit, n in _UNITS.items() if unit[0] == (found[2] or "s"))


class ScheduleRequest(VerifyRequest):
    every: Annotated[
        int,
        Field(ge=1, le=366 * 86_400, description='Seconds, or such as "6h".', examples=[86_400]),
        BeforeValidator(_seconds),
    ]
    all_claims: AllClaims = False
    webhook: Url | None = Field(
        default=None,
        repr=False,
        description="Gets a signed POST when the verdict changes.",
        examples=[None],
    )


class RunResult(BaseModel):
    """How one run of a schedule ended."""

    task_audit: str
    verdict: Verdict
    names_licensee: bool
    authorised: bool | None
    listed: bool | None
    lapsed: Lapse | None = None


class Schedule(BaseModel):
    id: str
    claim: str
    all_claims: bool
    suspect: RequestForm
    auditor: str
    every: int = Field(description="Seconds.")
    created_at: datetime
    next_at: datetime | None = Field(description="Null once it has stopped.")
    stopped: str | None = Field(description="Why it no longer runs.")
    runs: int
    running: str | None = Field(description="The task audit that is under way.")
    latest: RunResult | None
    webhook_host: str | None
    webhook_problem: str | None = Field(description="Set while the last delivery has failed.")

    @property
    def how_often(self) -> str:
        unit, length = next((unit, n) for unit, n in _UNITS.items() if self.every % n == 0)
        return f"every {unit}" if self.every == length else f"every {self.every // length} {unit}s"


class FullSchedule(Schedule):
    webhook_secret: str | None = Field(
        repr=False, description="It signs each event. Only the schedule's own account gets it."
    )


class EventData(BaseModel):
    schedule: str
    claim: str
    url: str = Field(description="The suspect's, as a report shows it.")
    latest: RunResult | None
    previous: RunResult | None = None
    stopped: str | None = None


class Event(BaseModel):
    """A webhook's body. It names no licensee, because third parties may see it."""

    version: Literal[1] = 1
    type: Literal["verdict.changed", "schedule.stopped"]
    timestamp: datetime
    data: EventData
