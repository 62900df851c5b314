"""Each account's connections to its verifier and provider, which are separate, keyed services."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import httpx
from pydantic import BaseModel
from sqlalchemy import select

from wvprompt.client.base import BaseClient
from wvprompt.client.provider import ProviderClient
from wvprompt.client.verifier import VerifierClient
from wvprompt.errors import (
    BlockedError,
    ConflictError,
    InvalidInputError,
    NotFoundError,
    UnavailableError,
    WvpromptError,
)
from wvprompt.schemas.common import Role
from wvprompt.schemas.developer import Connection, Peer
from wvprompt.server.http.outgoing import guarded_client
from wvprompt_developer.account import Account
from wvprompt_developer.tables import ConnectionRow, ProviderUrlRow

C = TypeVar("C", VerifierClient, ProviderClient)

# The time limit on all the calls of one client together, since a paged list might never end.
_LONGEST_SECONDS = 600
# A page shows what it has, rather than wait longer than this for another service.
_QUICK_SECONDS = 5


class _Ready(BaseModel):
    service: str


def connect(account: Account, service: Peer, url: str, key: str) -> Connection:
    """Check that the URL and the key work, and then save the connection."""
    settings = account.context.settings
    try:
        with guarded_client(settings, seconds=settings.connection_seconds) as http:
            client = BaseClient(url, key, http=http, retries=0)
            found, roles = client.call(_Ready, "GET", "/readyz").service, client.whoami().roles
    except BlockedError:
        raise
    except WvpromptError as error:
        raise InvalidInputError(f"That {service} cannot be used: {error}") from error
    if found != service:
        raise InvalidInputError(f"That URL is a {found}'s, not a {service}'s.")
    if Role.DEVELOPER not in roles:
        raise InvalidInputError(f"That key does not have the role developer at the {service}.")
    save_connection(account, service, client.url, key)
    return Connection(service=service, url=client.url)


def save_connection(account: Account, service: Peer, url: str, key: str) -> None:
    """Save a connection unchecked, so that a first set-up can run before the service starts."""
    row = ConnectionRow(account_id=account.id, service=service, url=url)
    row.sealed_key = account.context.vault.encrypt(key.encode())
    with account.context.db.write() as session:
        session.merge(row)
        if service == "provider":
            session.merge(ProviderUrlRow(account_id=account.id, url=url))


def connected_urls(account: Account) -> dict[str, str]:
    """The URL of each service that the account has connected."""
    own = select(ConnectionRow).filter_by(account_id=account.id).order_by(ConnectionRow.service)
    with account.context.db.read() as session:
        return {row.service: row.url for row in session.scalars(own)}


@contextmanager
def calling(account: Account, client: type[C], *, quick: bool = False) -> Iterator[C]:
    """Yield a client of the account's verifier or provider. `quick` means one brief try."""
    context, service = account.context, "verifier" if client is VerifierClient else "provider"
    with context.db.read() as session:
        row = session.get(ConnectionRow, (account.id, service))
    if row is None:
        raise ConflictError(f"Your account has no {service}. Add one to its connections first.")
    server, key = f"Your {service} at {row.url}", context.vault.decrypt(row.sealed_key).decode()
    seconds = _QUICK_SECONDS if quick else context.settings.connection_seconds
    began, silent_since = time.monotonic(), None

    def before_request(request: httpx.Request) -> None:
        """Limit the total wait, which retries would multiply if the server hangs."""
        nonlocal silent_since
        now = time.monotonic()
        silent_since = silent_since or now
        if now - silent_since >= seconds or now - began >= _LONGEST_SECONDS:
            raise UnavailableError(f"{server} is down, or too slow. Try again later.")
        if request.method == "GET":
            request.extensions["timeout"] = httpx.Timeout(seconds).as_dict()

    def after_reply(response: httpx.Response) -> None:
        nonlocal silent_since
        if response.status_code not in (429, 503):
            silent_since = None
        # Passed on unchanged, a 401, 403 or 404 would look like a fault in our caller's request.
        if response.status_code in (401, 403):
            raise ConflictError(f"{server} refused its key. Connect it again.")

    try:
        with guarded_client(context.settings, seconds=4 * seconds) as http:
            http.event_hooks = {"request": [before_request], "response": [after_reply]}
            yield client(row.url, key, http=http, retries=0 if quick else 3)
    except NotFoundError as error:
        raise ConflictError(str(error)) from error
