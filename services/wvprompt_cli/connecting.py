"""Finds a service: at a URL that was given, or else in the home's access.json."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import httpx

from wvprompt.client.base import BaseClient
from wvprompt.errors import InvalidInputError, UnavailableError
from wvprompt_cli.access import ACCESS_FILE, Endpoint, read_access

C = TypeVar("C", bound=BaseClient)


def endpoint(service: str, home: Path, url: str | None) -> Endpoint:
    """The home's key is only ever sent to the home's own URL."""
    variable, path = f"WVPROMPT_{service.upper()}_KEY", home / ACCESS_FILE
    key = os.environ.get(variable)
    if url and key:
        return Endpoint(url=url, key=key)
    own: Endpoint | None = getattr(read_access(path), service) if path.exists() else None
    if own and (not url or url.rstrip("/") == own.url):
        return Endpoint(url=own.url, key=key or own.key)
    if url:
        raise InvalidInputError(f"Put your key for that {service} in the variable {variable}.")
    raise InvalidInputError(
        f"No {service} is known, as there is no {path}. Start `wvprompt up`, or name its folder "
        f"with --home, or give --{service} URL with a key in {variable}."
    )


@contextmanager
def connected(kind: type[C], service: str, home: Path, url: str | None) -> Iterator[C]:
    found = endpoint(service, home, url)
    try:
        with kind(found.url, found.key) as client:
            yield client
    except UnavailableError as error:
        unreachable = error.__cause__
        if not url and isinstance(unreachable, httpx.ConnectError) and found.url in str(error):
            error.add_note(f"Start the {service} with `wvprompt up --home {home}`.")
        raise
