"""What the three clients share: keys, errors, retries and paging."""

import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from wvprompt import errors
from wvprompt.proxies import ProxyTransport
from wvprompt.schemas.common import Key, NewKey, Page, Problem, QueuedJob

M = TypeVar("M", bound=BaseModel)

_ERRORS = {kind.status: kind for kind in reversed(errors.WvpromptError.__subclasses__())}
_LONGEST_WAIT = 10
_TIMEOUT = httpx.Timeout(120, connect=10)


def segment(text: str) -> str:
    """Escape text so that it stays one segment of a URL's path, whatever it holds."""
    return quote(text, safe="").replace(".", "%2E")


class BaseClient:
    """An HTTP client that raises the classes of `wvprompt.errors`, with the service's own message.

    It retries a busy service or a dropped connection `retries` times. Each POST carries an
    idempotency key, so a retry never creates anything twice.
    """

    def __init__(
        self, url: str, key: str, *, http: httpx.Client | None = None, retries: int = 3
    ) -> None:
        self.url = url.strip().rstrip("/")
        self._key = key.strip()
        if not (self._key and self._key.isascii() and self._key.isprintable()):
            raise errors.InvalidInputError("The API key is empty, or holds stray characters.")
        self._http = http or httpx.Client(transport=ProxyTransport(), timeout=_TIMEOUT)
        self._retries = retries

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def whoami(self) -> Key:
        return self.call(Key, "GET", "/keys/me")

    def create_key(
        self,
        account: str,
        roles: Sequence[str],
        note: str | None = None,
        *,
        tasks: Sequence[str] | None = None,
    ) -> NewKey:
        body = {"account": account, "roles": list(roles), "note": note, "tasks": tasks}
        return self.call(NewKey, "POST", "/keys", json=body)

    def lend_key(
        self, roles: Sequence[str], seconds: float, *, tasks: Sequence[str] | None = None
    ) -> NewKey:
        """Make a temporary key with some of this key's roles and tasks. This key can revoke it."""
        body = {"roles": list(roles), "seconds": seconds, "tasks": tasks}
        return self.call(NewKey, "POST", "/keys/lent", json=body)

    def list_keys(self) -> Iterator[Key]:
        return self.pages(Key, "/keys")

    def revoke_key(self, key_id: str) -> Key:
        return self.call(Key, "DELETE", f"/keys/{segment(key_id)}")

    def list_queue(self) -> Iterator[QueuedJob]:
        """Every account's unfinished jobs or audits. It needs an operator's key."""
        return self.pages(QueuedJob, "/queue")

    def cancel_queued(self, job_id: str) -> QueuedJob:
        return self.call(QueuedJob, "POST", f"/queue/{segment(job_id)}/cancel")

    def call(self, reply: type[M], method: str, path: str, **options: Any) -> M:
        response = self.send(method, path, **options)
        try:
            return reply.model_validate_json(response.content)
        except ValidationError as error:
            raise errors.UnavailableError(
                f"{self.url} did not answer as this kind of wvprompt service does. Check the URL."
            ) from error

    def pages(self, item: type[M], path: str, **params: object) -> Iterator[M]:
        while True:
            page = self.call(Page[item], "GET", path, params=params)  # type: ignore[valid-type]
            yield from page.items
            if page.next is None:
                return
            params["after"] = page.next

    def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Send a request with httpx's `options`, retrying if needed. A None in `params` is omitted.

        `json` may hold dates and models. Put a file in `files`: a retry does not rewind `content`.
        """
        options["json"] = to_jsonable_python(options.get("json"))
        if params := options.pop("params", None):
            options["params"] = {name: value for name, value in params.items() if value is not None}
        headers = {"Authorization": f"Bearer {self._key}"}
        if method == "POST":
            headers["Idempotency-Key"] = uuid.uuid4().hex
        headers |= options.pop("headers", {})
        attempt = 0
        while True:
            wait = 0.25 * 2**attempt
            try:
                response = self._http.request(method, self.url + path, headers=headers, **options)
            except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
                raise errors.InvalidInputError(f"{self.url!r} is not an http(s) URL.") from error
            except httpx.RequestError as error:
                if attempt == self._retries:
                    raise errors.UnavailableError(f"Cannot reach {self.url}: {error}") from error
            else:
                if response.is_success:
                    return response
                if attempt == self._retries or response.status_code not in (429, 503):
                    raise self._error(response)
                if (asked := response.headers.get("retry-after", "")).isdecimal():
                    wait = float(asked)
            time.sleep(min(wait, _LONGEST_WAIT))
            attempt += 1

    def _error(self, response: httpx.Response) -> errors.WvpromptError:
        status = response.status_code
        other = errors.UnavailableError if status >= 500 else errors.WvpromptError
        kind = _ERRORS.get(status, other)
        try:
            problem = Problem.model_validate_json(response.content)
        except ValidationError:
            return kind(f"{self.url} answered {status} {response.reason_phrase}.")
        error = kind(problem.detail)
        error.go_ahead = problem.go_ahead
        return error
