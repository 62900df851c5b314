"""Sends requests to a suspect one at a time, within an audit's budget, rate and deadline."""

import hashlib
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from wvprompt.audit import aws, pacing
from wvprompt.audit.journal import Asked, Journal, StopError, Wait
from wvprompt.audit.masking import Mask, quote
from wvprompt.audit.pacing import TransientError
from wvprompt.audit.protocols.base import NoAnswerError, Send, parsed
from wvprompt.audit.suspect import Suspect
from wvprompt.audit.transport import MEANWHILE, failure_of
from wvprompt.errors import BlockedError
from wvprompt.evidence.transcript import Exchange

_FIRST_POLL, _SLOWEST_POLL, _POLLING_SECONDS = 0.1, 5, 600


class StartingError(NoAnswerError):
    """The API is not up yet, or cannot take this image. Ask about another, and this one later."""


class Sender:
    """Sends an audit's requests. All waits, and all state for a restart, go through `journal`.

    `deadline` is in seconds since the epoch. `http` must bound each reply and follow no redirect.
    """

    def __init__(
        self,
        http: httpx.Client,
        suspect: Suspect,
        journal: Journal,
        *,
        rate: float,
        deadline: float,
    ) -> None:
        self.suspect, self.journal, self.pace = suspect, journal, journal.pace.model_copy()
        self._http, self._gap, self._deadline = http, 1 / rate, deadline
        self._mask = Mask(suspect, journal.masking_key)
        # The auditor's headers replace httpx's defaults, and the protocol's replace both.
        self._url, self._headers = httpx.URL(suspect.url), httpx.Headers(http.headers)
        self._headers.update(suspect.headers)
        if not self.pace.refusals:
            self.pace.accepted = 0  # The count is stale.
        self.requests = 0
        # The state of the current query, or of the request for metadata.
        self._asked: Asked | None = None
        self._meanwhile: Callable[[], object] | None = None
        self._steps, self._began, self._reply = 0, 0.0, b""

    def expect(self, classes: Iterable[str]) -> None:
        """Call this before `ask`, so that masking leaves the names of the claim's classes alone."""
        self._mask = Mask(self.suspect, self.journal.masking_key, classes)

    def note_choices(self, choices: int) -> None:
        if choices > self.pace.choices:
            self.pace.choices = choices
            self._keep_pace()

    def get(self, url: str) -> Any:
        """Fetch metadata as JSON. This is done before any image is sent."""
        while True:
            try:
                return self._attempt(lambda send: parsed(send(httpx.Request("GET", url))))
            except StartingError:
                if self._steps:
                    raise

    def ask(
        self,
        talk: Callable[[Send], str],
        asked: Asked,
        meanwhile: Callable[[], object] | None = None,
    ) -> str:
        """Run one query and return its masked label. Only a request that got no label is retried.

        `meanwhile` is called while the suspect works on a request, to prepare the next one.
        """
        self._asked, self._steps, self._meanwhile = asked, 0, meanwhile
        label = self._mask.label(self._attempt(talk))
        if not self.pace.has_answered:
            self.pace.has_answered, self.pace.skipped = True, 0
            self._keep_pace()
        return label

    def _attempt(self, talk: Callable[[Send], Any]) -> Any:
        try:
            result = talk(self._send)
        except (TransientError, StartingError):
            raise  # `_back_off` has already counted this failure.
        except NoAnswerError as error:
            explained = NoAnswerError(self._explain(str(error)))
            self._fail(explained)
            raise explained from None
        if self.pace.failures:
            self.pace.failures = self.pace.unready = 0
            self._keep_pace()
        return result

    def _send(self, request: httpx.Request) -> httpx.Response:
        self._check(request)
        while True:
            self._wait()
            try:
                response = self._exchange(request)
            except TransientError as error:
                self._back_off(error)
                continue
            self.pace.tries, self._steps = 0, self._steps + 1
            if not response.is_success:
                raise NoAnswerError(_cause(response.status_code))
            return response

    def _check(self, request: httpx.Request) -> None:
        """Refuse a request to another host, and pace and time-limit the polling for a result.

        The suspect supplies the URL to poll, and the request carries the auditor's key.
        """
        here, there = self._url, request.url
        if (here.scheme, here.netloc, b"") != (there.scheme, there.netloc, there.userinfo):
            raise NoAnswerError("the API points to another host, which an audit never calls")
        if not self._is_polling:
            self._began = time.time()
        elif time.time() > self._began + _POLLING_SECONDS:
            raise NoAnswerError(f"the API gave no result in {_POLLING_SECONDS // 60} minutes")
        elif self._steps > 1:
            pause = min(_FIRST_POLL * 2 ** (self._steps - 2), _SLOWEST_POLL)
            self.pace.not_before = max(self.pace.not_before, time.time() + pause)
            self.pace.kind, self.pace.reason = "poll", None

    @property
    def _is_polling(self) -> bool:
        return self._asked is not None and self._steps > 0

    def _wait(self) -> None:
        pace = self.pace
        if time.time() >= self._deadline:
            raise StopError("the audit reached its deadline")
        if pace.not_before >= self._deadline:
            late = "the next query would have to wait until after the audit's deadline"
            raise StopError(f"{late}, because {pace.reason}" if pace.reason else late)
        if pace.not_before > time.time() + 1:
            self._keep_pace()
        reason = pace.reason or pacing.REASONS[pace.kind]
        while time.time() < pace.not_before:
            self.journal.sleep(Wait(pace.not_before, reason, not self._steps, pace.kind))

    def _back_off(self, error: TransientError) -> None:
        pace = self.pace
        if error.kind == "limited":
            pacing.note_refusal(pace, error, time.time())
            return self._keep_pace()
        self._fail(error)
        if pace.tries >= pacing.TRIES:
            starting = pacing.is_starting(pace, error)
            pace.tries, pace.skipped = 0, pace.skipped + starting
            self._keep_pace()
            raise StartingError(str(error)) if starting else error

    def _fail(self, error: NoAnswerError) -> None:
        goes_on = pacing.note_failure(self.pace, error, time.time())
        self._keep_pace()
        if not goes_on:
            raise StopError(str(error)) from None

    def _keep_pace(self) -> None:
        self.journal.keep_pace(self.pace.model_copy())

    def _exchange(self, request: httpx.Request) -> httpx.Response:
        if not self._is_polling:
            self.journal.spend()
        self.requests += 1
        now = time.time()
        self.pace.not_before, self.pace.reason = now + max(self._gap, self.pace.gap), None
        self.pace.kind = "rate_limit" if self.pace.gap > self._gap else "rate"
        at, self._reply = datetime.fromtimestamp(now, UTC), b""
        exchange = Exchange(at=at, request_sha256=hashlib.sha256(request.read()).hexdigest())
        try:
            response = self._http.send(self._with_credentials(request))
        except BlockedError:
            raise StopError("the verifier may not call this address") from None
        except httpx.RequestError as error:
            self.journal.add_exchange(exchange, self._asked)
            # A gateway may hold a request while it starts the model.
            slow = isinstance(error, httpx.ReadTimeout)
            raise TransientError(failure_of(error), "unavailable" if slow else "broken") from None

        exchange.status, exchange.server = response.status_code, response.extensions.get("server")
        exchange.reply = self._mask.reply(response.content)
        exchange.reply_sha256 = hashlib.sha256(response.content).hexdigest()
        self._reply = exchange.reply
        self.journal.add_exchange(exchange, self._asked)
        if kind := pacing.kind_of(response):
            retry_after = _seconds(response.headers.get("retry-after", ""))
            raise TransientError(self._explain(_cause(response.status_code)), kind, retry_after)
        pacing.note_accepted(self.pace, now)
        return response

    def _with_credentials(self, request: httpx.Request) -> httpx.Request:
        headers = self._headers.copy()
        headers.update(request.headers)
        ready = httpx.Request(request.method, request.url, headers=headers, content=request.content)
        ready.extensions[MEANWHILE] = self._meanwhile
        if keys := self.suspect.aws_keys():
            aws.sign(ready, keys)
        return ready

    def _explain(self, cause: str) -> str:
        return f'{cause}: "{said}"' if (said := quote(self._reply)) else cause


def cause_of(problem: str) -> str:
    """A problem without its quote of the reply, which may differ each time."""
    return problem.partition(': "')[0]


def _cause(status: int) -> str:
    cause = f"the API answered {status} {httpx.codes.get_reason_phrase(status)}".strip()
    if status in (401, 403):
        return f"{cause}, so it refuses the key"
    return f"{cause}, and an audit follows no redirect" if 300 <= status < 400 else cause


def _seconds(retry_after: str) -> float | None:
    """Parse a Retry-After header, which holds seconds or a date, into seconds from now."""
    if retry_after.replace(".", "", 1).isdecimal():
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(retry_after)
        return max(0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
    return None
