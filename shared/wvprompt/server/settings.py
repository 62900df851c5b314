"""The settings that all services share, read from `WVPROMPT_*` variables."""

import re
import ssl
from collections.abc import Callable, Mapping
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import limits
from pydantic import AfterValidator, BeforeValidator, Field, FilePath, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

ORIGIN = re.compile(r"[a-z0-9._-]+:\d{1,5}")
_WEB_ORIGIN = re.compile(r"\*|https?://([a-z0-9._-]+|\[[0-9a-f:]+\])(:\d{1,5})?")


def _split(value: object) -> object:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value


def _check_destinations(entries: tuple[str, ...]) -> tuple[str, ...]:
    for entry in entries:
        if not ORIGIN.fullmatch(entry):
            ip_network(entry)
    return entries


def _as_browsers_send(entries: tuple[str, ...]) -> tuple[str, ...]:
    origins = [entry.lower().removesuffix("/") for entry in entries]
    if not all(map(_WEB_ORIGIN.fullmatch, origins)):
        raise ValueError("each must be * or an origin with no path, such as https://shop.example")
    return tuple(o.removesuffix(":443" if o.startswith("https") else ":80") for o in origins)


def _check_rate(rate: str) -> str:
    limits.parse_many(rate)
    return rate


def _check_roots(roots: Path) -> Path:
    try:
        ssl.create_default_context(cafile=roots)
    except OSError:
        raise ValueError("must be a PEM file of certificates") from None
    return roots


CommaList = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]


class ServiceSettings(BaseSettings):
    """Each service subclasses this, names itself, and adds its own settings."""

    model_config = SettingsConfigDict(env_prefix="WVPROMPT_", env_ignore_empty=True, frozen=True)

    service: ClassVar[str]
    migrations: ClassVar[Path]
    # Whether the service's API keys can be limited to tasks.
    has_tasks: ClassVar[bool] = False
    # For each table whose rows refer to a stored file, a function from a row to that file's key.
    # Backups use it, so it must accept a row of any release.
    stored_files: ClassVar[Mapping[str, Callable[[Mapping[str, Any]], str | None]]] = {}

    home: Path = Path(".wvprompt")
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    # By default the database, the stored files and the secret key are in the service's folder.
    database_url: SecretStr | None = None
    storage_url: str | None = None
    secret_key: SecretStr | None = Field(None, min_length=32)
    # The key that `rotate-key` changes to. By default it makes a random one.
    new_secret_key: SecretStr | None = Field(None, min_length=32)

    # Refuse to start without a working GPU. The GPU image sets it.
    require_gpu: bool = False

    # Requests per key, counted in each process. A key shares its limit with the keys that it lends.
    rate_limit: Annotated[str, AfterValidator(_check_rate)] = "60000/minute"
    # How many of one account's requests a process works on at once. The others wait.
    threads_per_account: int = Field(8, ge=1)
    # How long a client may leave a request half sent.
    client_seconds: float = Field(20, gt=0)
    # The web origins whose scripts may call the API from a browser.
    cors_origins: Annotated[CommaList, AfterValidator(_as_browsers_send)] = ()
    # Private destinations that may be called: networks (10.0.0.0/8) or origins (provider:8000).
    allow_outgoing: Annotated[CommaList, AfterValidator(_check_destinations)] = ()
    # A PEM file of private certificate authorities, which outgoing HTTPS also trusts.
    outgoing_roots: Annotated[FilePath, AfterValidator(_check_roots)] | None = None

    # How many jobs this process runs at once. With 0, it leaves them to workers.
    job_slots: int = Field(1, ge=0)
    # How long a worker may be silent before another takes its jobs.
    takeover_seconds: int = Field(30, ge=2)
    # A job fails once its worker has died this often, since the job is probably the cause.
    max_recoveries: int = Field(25, ge=1)
    # How long a job waits for its storage before it fails.
    outage_seconds: int = Field(3600, ge=1)

    @property
    def folder(self) -> Path:
        return self.home / self.service

    @property
    def key_file(self) -> Path:
        return self.folder / "secret.key"

    @property
    def next_key_file(self) -> Path:
        """Where a rotation keeps the new key until the database has changed to it."""
        return self.folder / "next.key"

    @property
    def running_folder(self) -> Path:
        """The folder in which each live process of the service holds a locked file."""
        return self.folder / "running"

    @property
    def scratch_folder(self) -> Path:
        return self.folder / "scratch"
