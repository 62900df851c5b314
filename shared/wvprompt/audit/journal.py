"""An audit's record of its progress: requests, answers and pacing."""

import secrets
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from wvprompt.claims.plan import Query
from wvprompt.evidence.transcript import Exchange, Sent

WaitKind = Literal["rate", "rate_limit", "retry_after", "starting", "retry", "poll"]


class StopError(Exception):
    """No more requests may be sent. The message says why."""


class Pace(BaseModel):
    """The state that a sender keeps across a restart. Times are seconds since the epoch."""

    not_before: float = 0
    kind: WaitKind = "rate"
    reason: str | None = None  # Why the sender waits, or None for ordinary pacing and polling.
    has_answered: bool = False
    failures: int = 0  # Failed requests since the last label.
    unready: int = 0  # How many of those came while the API was starting.
    tries: int = 0  # Attempts at the current request.
    skipped: int = 0  # Images that were put off while the API started.
    choices: int = 1  # The largest `Adapter.choices` of any reply so far.

    refusals: int = 0  # Requests in a row that met the API's rate limit.
    gap: float = 0  # Seconds between requests, as learned from the refusals.
    accepted: int = 0  # Requests that the API has let through since the time `since`.
    since: float = 0


class Wait(NamedTuple):
    until: float
    reason: str
    can_leave: bool  # Whether the job may end now. If it is polling, that would resend an image.
    kind: WaitKind = "rate"


class Asked(NamedTuple):
    view: str
    query: Query


class Answer(NamedTuple):
    label: str | None
    problem: str | None


class Journal:
    """Keeps an audit's progress in memory. The verifier's subclass survives a restart.

    Any method may raise `StopError`, or an error of the caller's own, which nothing here catches.
    """

    def __init__(
        self, budget: int, *, pace: Pace | None = None, description: dict[str, Any] | None = None
    ) -> None:
        self.budget, self.pace, self.description = budget, pace or Pace(), description
        self.requests = 0
        self.masking_key = secrets.token_bytes()  # It must stay the same for the whole audit.
        self.sent: list[Sent] = []
        self._answers = defaultdict[str, dict[Query, Answer]](dict)

    def spend(self) -> None:
        """Counts a request before it is sent. A poll for a result is not counted."""
        if self.requests >= self.budget:
            raise StopError(f"the audit spent its budget of {self.budget:,} queries")
        self.requests += 1

    def keep_pace(self, pace: Pace) -> None:
        self.pace = pace

    def keep_description(self, description: dict[str, Any]) -> None:
        self.description = description

    def sleep(self, wait: Wait) -> None:
        """Sleep until `wait.until`. An override may return early, and is then called again."""
        time.sleep(max(0, wait.until - time.time()))

    def add_exchange(self, exchange: Exchange, asked: Asked | None) -> None:
        """Record one request and its reply. `asked` is None if the request was for metadata."""
        self.sent.append(Sent(exchange, *(asked or (None, None))))

    def add_answer(self, view: str, query: Query, answer: Answer) -> None:
        self._answers[view][query] = answer
        if self.sent and (self.sent[-1].view, self.sent[-1].query) == (view, query):
            self.sent[-1] = self.sent[-1]._replace(label=answer.label, problem=answer.problem)

    def answers(self, view: str) -> Mapping[Query, Answer]:
        return self._answers[view]
