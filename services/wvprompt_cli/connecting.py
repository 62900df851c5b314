"""The options that find a service: at a URL that is given, or else in the home's access.json."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Context, Option

import wvprompt
from wvprompt.errors import InvalidInputError, UnavailableError
from wvprompt_cli.access import ACCESS_FILE, Endpoint, read_access
from wvprompt_cli.options import DEFAULT_HOME, Home
from wvprompt_cli.reading import local_file

C = TypeVar("C", "wvprompt.ProviderClient", "wvprompt.DeveloperClient", "wvprompt.VerifierClient")


def endpoint(service: str, home: Path, url: str | None) -> Endpoint:
    """Find a service's URL and key. The home's key is only ever sent to the home's own URL."""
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


def _url_option(service: str) -> Any:
    prefix = f"WVPROMPT_{service.upper()}"
    text = f"Call the {service} at this URL, not the home's. Put its key in {prefix}_KEY."
    return Option(f"--{service}", metavar="URL", envvar=f"{prefix}_URL", help=text)


@dataclass
class _Service:
    """A service's `client` is made when it is first used, and closed when the command ends."""

    context: Context
    home: Home = DEFAULT_HOME

    @contextmanager
    def _open(self, kind: Callable[[str, str], C], name: str, url: str | None) -> Iterator[C]:
        found = endpoint(name, self.home, url)
        try:
            with kind(found.url, found.key) as client:
                yield client
        except UnavailableError as error:
            if not url and str(error).startswith(f"Cannot reach {found.url}:"):
                error.add_note(f"Start the {name} with `wvprompt up --home {self.home}`.")
            raise


@dataclass
class Provider(_Service):
    provider_url: Annotated[str | None, _url_option("provider")] = None

    @cached_property
    def client(self) -> "wvprompt.ProviderClient":
        opened = self._open(wvprompt.ProviderClient, "provider", self.provider_url)
        return self.context.with_resource(opened)


@dataclass
class Developer(_Service):
    developer_url: Annotated[str | None, _url_option("developer")] = None

    @cached_property
    def client(self) -> "wvprompt.DeveloperClient":
        opened = self._open(wvprompt.DeveloperClient, "developer", self.developer_url)
        return self.context.with_resource(opened)


@dataclass
class Verifier(_Service):
    verifier_url: Annotated[str | None, _url_option("verifier")] = None

    @cached_property
    def client(self) -> "wvprompt.VerifierClient":
        opened = self._open(wvprompt.VerifierClient, "verifier", self.verifier_url)
        return self.context.with_resource(opened)

    def licensor(self, claim: str) -> "wvprompt.Licensor | None":
        """A `Licensor` if `claim` is a file, or None if it is an id."""
        path = local_file(claim)
        return wvprompt.Licensor(path, self.client) if path else None

    def registered_id(self, claim: str) -> str | None:
        """The claim's id, or None for a file whose claim is unregistered. It registers nothing."""
        owner = self.licensor(claim)
        found = owner.registered if owner else self.client.claim(claim)
        return found.id if found else None
