"""Sends requests to a suspect one at a time, within an audit's budget, rate and deadline."""

import json
import time
from collections.abc import Callable
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import httpx

from wvprompt.audit.protocols.base import NoAnswerError
from wvprompt.audit.suspect import Suspect
from wvprompt.errors import BlockedError

T = TypeVar("T")

_TRIES = 4
_FIRST_WAIT, _LONGEST_WAIT = 0.05, 5.0
# Failures in a row that end an audit: some 6 seconds of them at the start, and 90 later on.
_PATIENCE_AT_FIRST, _PATIENCE = 8, 24
_PASSING = (408, 425, 429, 500, 502, 503, 504)


class StopError(Exception):
    """No more requests may be sent. The message says why."""


class _PassingError(NoAnswerError):
    def __init__(self, cause: str, retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class Sender:
    """Times are seconds since the epoch. `http` bounds each reply, and follows no redirect.

    What must outlast a restart goes to two callbacks. `spend` counts a request before it is sent,
    and raises `StopError` past the budget. `hold` notes until when the suspect asked for quiet.
    """

    def __init__(
        self,
        http: httpx.Client,
        suspect: Suspect,
        *,
        spend: Callable[[], None],
        hold: Callable[[float], None],
        rate: float,
        deadline: float,
        not_before: float = 0,
        has_answered: bool = False,
    ) -> None:
        self._http, self._suspect, self._spend, self._hold = http, suspect, spend, hold
        self._gap, self._deadline, self._not_before = 1 / rate, deadline, not_before
        self._patience = _PATIENCE if has_answered else _PATIENCE_AT_FIRST
        self._failures = 0
        self.requests = 0

    def get(self, url: str) -> Any:
        return self._retrying(httpx.Request("GET", url), lambda reply: reply)

    def ask(self, request: httpx.Request, read: Callable[[Any], str]) -> str:
        """The first label that comes is final: only a request that got none is sent again."""

        def safe_label(reply: Any) -> str:
            if self._suspect.reveals_credential(label := read(reply)):
                raise NoAnswerError("the label repeats a credential from the request")
            return label

        label = self._retrying(request, safe_label)
        self._patience = _PATIENCE
        return label

    def _retrying(self, request: httpx.Request, read: Callable[[Any], T]) -> T:
        # The protocol's own headers win, and httpx's defaults lose.
        headers = httpx.Headers(self._http.headers)
        headers.update(self._suspect.headers)
        headers.update(request.headers)
        request.headers = headers
        tries = 0
        while True:
            try:
                result = read(self._send(request))
            except NoAnswerError as error:
                self._failures += 1
                if self._failures >= self._patience:
                    raise StopError(str(error)) from None
                if not isinstance(error, _PassingError):
                    raise
                self._back_off(error.retry_after)
                tries += error.retry_after is None
                if tries == _TRIES:
                    raise
            else:
                self._failures = 0
                return result

    def _back_off(self, retry_after: float | None) -> None:
        wait = min(_FIRST_WAIT * 2 ** (self._failures - 1), _LONGEST_WAIT)
        self._not_before = max(self._not_before, time.time() + max(wait, retry_after or 0))
        if retry_after:
            self._hold(min(self._not_before, self._deadline))

    def _send(self, request: httpx.Request) -> Any:
        if time.time() >= self._deadline:
            raise StopError("the audit reached its deadline")
        if self._not_before >= self._deadline:
            raise StopError("the next query would have to wait until after the audit's deadline")
        time.sleep(max(0, self._not_before - time.time()))
        self._spend()
        self.requests += 1
        self._not_before = time.time() + self._gap
        try:
            response = self._http.send(request)
        except BlockedError:
            raise StopError("the verifier may not call this address") from None
        except httpx.TimeoutException:
            raise _PassingError("the API took too long to answer") from None
        except httpx.ConnectError:
            raise _PassingError("the API could not be reached") from None
        except httpx.RequestError:
            raise _PassingError("the API's reply was cut off, too large or malformed") from None
        return _parsed(response)


def _parsed(response: httpx.Response) -> Any:
    status = response.status_code
    cause = f"the API answered {status} {httpx.codes.get_reason_phrase(status)}".strip()
    if status in _PASSING:
        raise _PassingError(cause, _seconds(response.headers.get("retry-after", "")))
    if status in (401, 403):
        raise NoAnswerError(f"{cause}, so it refuses the key")
    if 300 <= status < 400:
        raise NoAnswerError(f"{cause}, and an audit follows no redirect")
    if not response.is_success:
        raise NoAnswerError(cause)
    try:
        return json.loads(response.content)
    except (ValueError, RecursionError):
        raise NoAnswerError("the API's reply is not JSON") from None


def _seconds(retry_after: str) -> float | None:
    """The header holds seconds or a date."""
    if retry_after.replace(".", "", 1).isdecimal():
        return float(retry_after)
    try:
        date = parsedate_to_datetime(retry_after)
    except (ValueError, OverflowError):
        return None
    return max(0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
