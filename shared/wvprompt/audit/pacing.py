"""When the next request may go out, and when a failing API is given up."""

from contextlib import suppress
from typing import Literal

import httpx

from wvprompt.audit.journal import Pace, WaitKind
from wvprompt.audit.protocols.base import NoAnswerError, parsed

FailureKind = Literal["limited", "unavailable", "broken"]

TRIES = 4
_FIRST_WAIT = 0.05
_LONGEST_WAIT = {"unavailable": 60, "broken": 5}
# How many failures in a row end an audit, before and after its first label. They take about 6 and
# 90 seconds, or 15 minutes if the API is unavailable, since a cold start may need that long.
_PATIENCE_AT_FIRST, _PATIENCE = 8, 24
_FIRST_LIMITED_WAIT, _LONGEST_LIMITED_WAIT = 0.25, 300
_LONGEST_GAP, _RECOVERY = 60, 0.995

_KINDS: dict[int, FailureKind] = {
    httpx.codes.TOO_MANY_REQUESTS: "limited",
    **dict.fromkeys((502, 503, 504), "unavailable"),
    **dict.fromkeys((408, 425, 500), "broken"),
}
REASONS: dict[WaitKind, str] = {
    "rate": "the audit keeps to its rate",
    "rate_limit": "the API limits its callers",
    "retry_after": "the API asked for a pause",
    "starting": "the API may be starting",
    "retry": "a request failed",
    "poll": "the API is working on an image",
}


class TransientError(NoAnswerError):
    """The same request may work later."""

    def __init__(self, cause: str, kind: FailureKind, retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.kind, self.retry_after = kind, retry_after


def kind_of(response: httpx.Response) -> FailureKind | None:
    """Classify a failure that a retry may fix. Returns None for a success or a lasting failure."""
    status = response.status_code
    if status == httpx.codes.BAD_REQUEST:  # AWS throttles with this status.
        return "limited" if "Throttl" in response.headers.get("x-amzn-errortype", "") else None
    if status == httpx.codes.FAILED_DEPENDENCY:  # SageMaker wraps its container's errors in this.
        with suppress(NoAnswerError, KeyError, TypeError):
            if original := parsed(response)["OriginalStatusCode"]:
                return _KINDS.get(original)
        return "broken"
    return _KINDS.get(status)


def note_refusal(pace: Pace, error: TransientError, now: float) -> None:
    """Set the wait after a rate limit. This is no failure, so retries go on until the deadline."""
    first = _FIRST_LIMITED_WAIT if error.retry_after is None else _FIRST_WAIT
    wait = min(first * 2 ** min(pace.refusals, 20), _LONGEST_LIMITED_WAIT)
    pace.refusals += 1
    if error.retry_after is not None:
        pace.accepted = 0  # The API says how long to wait, so its rate need not be estimated.
    _hold(pace, error, now, wait, "rate_limit")


def note_accepted(pace: Pace, now: float) -> None:
    """Slow to the rate that the API accepted between two refusals, then speed up gradually."""
    if pace.refusals and pace.accepted and pace.has_answered:
        pace.gap = min(max(pace.gap, (now - pace.since) / pace.accepted), _LONGEST_GAP)
    if pace.refusals or not pace.accepted:
        pace.refusals, pace.accepted, pace.since = 0, 0, now
    pace.accepted += 1
    pace.gap *= _RECOVERY


def note_failure(pace: Pace, error: NoAnswerError, now: float) -> bool:
    """Count a failed request and set the wait. Returns whether the audit may go on."""
    pace.failures += 1
    pace.unready += is_starting(pace, error)
    if isinstance(error, TransientError):
        pace.tries += error.retry_after is None
        pace.accepted = 0  # This wait says nothing of the API's rate.
        wait = min(_FIRST_WAIT * 2 ** (pace.failures - 1), _LONGEST_WAIT[error.kind])
        _hold(pace, error, now, wait, "starting" if is_starting(pace, error) else "retry")
    is_hopeless = not pace.has_answered and pace.failures - pace.unready >= _PATIENCE_AT_FIRST
    return pace.failures < _PATIENCE and not is_hopeless


def is_starting(pace: Pace, error: NoAnswerError) -> bool:
    return (
        not pace.has_answered and isinstance(error, TransientError) and error.kind == "unavailable"
    )


def _hold(pace: Pace, error: TransientError, now: float, wait: float, kind: WaitKind) -> None:
    asked = error.retry_after or 0
    pace.not_before = max(pace.not_before, now + max(wait, asked))
    pace.kind = "retry_after" if asked > wait else kind
    pace.reason = f"{REASONS[pace.kind]} ({error})"
