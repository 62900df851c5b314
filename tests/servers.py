"""Real service processes for tests.

They use SQLite and a folder, or PostgreSQL and S3 when `.ci/servers` has set
WVPROMPT_TEST_POSTGRES and WVPROMPT_TEST_S3.
"""

import os
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import httpx
import psycopg
from sqlalchemy import MetaData, inspect

from tests.forking import Fork
from wvprompt.schemas.common import KeyRequest, Role
from wvprompt.server.store.context import Context
from wvprompt.server.store.keys import create_key
from wvprompt_cli.services import load_settings

ROOT = Path(__file__).parent.parent
WVPROMPT = Path(sys.executable).with_name("wvprompt")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_free(port: int) -> bool:
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def three_free_ports() -> int:
    """The first of three in a row, as `up` takes them."""
    return wait_until(
        lambda: (first := free_port()) and is_free(first + 1) and is_free(first + 2) and first
    )


def wait_until(condition, seconds: float = 120):
    """The first true value of `condition()`. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.03)
    return value


def backends() -> dict[str, str]:
    """Settings for a new, empty database and storage."""
    name = f"test_{uuid.uuid4().hex}"
    settings = {}
    if postgres := os.environ.get("WVPROMPT_TEST_POSTGRES"):
        with psycopg.connect(f"{postgres}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        settings["database_url"] = f"{postgres}/{name}"
    if bucket := os.environ.get("WVPROMPT_TEST_S3"):
        settings["storage_url"] = f"{bucket}/{name}"
    return settings


class Server:
    """`with Server("provider", tmp_path, rate_limit="5/minute") as server:` runs one service.

    Keywords are its settings. `key` has every role, in the account "owner", and `http` sends it.
    `context` opens the same database and storage from the test's own process.
    """

    # Called with no arguments in a forked process, before the service starts.
    prepare = None

    def __init__(self, service: str, home: Path, **settings) -> None:
        self.service = service
        self.home = home
        fresh = {} if "database_url" in settings else backends()
        self.settings = {**fresh, **settings, "home": home, "port": free_port()}
        self.url = f"http://127.0.0.1:{self.settings['port']}"
        self.log = home / f"{service}-{self.settings['port']}.log"
        self.context = Context(self.load_settings())
        self.key = self.new_key("owner", *Role)
        self.http = self.client(self.key)
        self.process = None
        self.workers = []

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_) -> None:
        for process in (self.process, *self.workers):
            process.kill()
            process.wait()
        self.http.close()
        self.context.db.engine.dispose()

    def load_settings(self):
        return load_settings(self.service, **self.settings)

    def command(self, verb: str) -> list[str] | None:
        """What to run for `serve` or `worker`. With None, the service is forked, which is quick."""
        return None

    def new_key(self, account: str, *roles: str, tasks: list[str] | None = None) -> str:
        request = KeyRequest(account=account, roles=roles, tasks=tasks)
        return create_key(self.context.db, request).key

    def client(self, key: str) -> httpx.Client:
        headers = {"Authorization": f"Bearer {key}"}
        return httpx.Client(base_url=self.url, headers=headers, timeout=120)

    def stored(self) -> bytes:
        """All that a thief of its disks would get: its files and log, its storage and its rows."""
        storage, engine = self.context.storage, self.context.db.engine
        paths = [self.log, *self.context.settings.folder.rglob("*")]
        found = [path.read_bytes() for path in paths if path.is_file()]
        found += map(storage.get, storage.keys())
        with engine.connect() as connection:
            tables = MetaData()
            for schema in {*inspect(connection).get_schema_names()} - {"information_schema"}:
                tables.reflect(connection, schema)
            rows = [row for t in tables.tables.values() for row in connection.execute(t.select())]
        found += (v if isinstance(v, bytes) else str(v).encode() for row in rows for v in row)
        return b"\n".join(found)

    def replica(self, **settings) -> "Server":
        """Another server on the same database and storage, not yet started."""
        shared = {"database_url": None, **self.settings, **settings}
        del shared["home"]
        return type(self)(self.service, self.home, **shared)

    def start(self) -> None:
        self.process = self._spawn("serve", {})
        try:
            wait_until(self._ready)
        except BaseException:
            self.process.kill()
            raise

    def start_worker(self, **settings) -> subprocess.Popen | Fork:
        self.workers.append(self._spawn("worker", settings))
        return self.workers[-1]

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> int:
        self.process.terminate()
        return self.process.wait()

    def _spawn(self, verb: str, settings: dict) -> subprocess.Popen | Fork:
        variables = os.environ | {
            f"WVPROMPT_{name.upper()}": str(value)
            for name, value in {**self.settings, **settings}.items()
            if value is not None
        }
        if command := self.command(verb):
            with self.log.open("ab") as log:
                return subprocess.Popen(command, env=variables, stdout=log, stderr=log, cwd=ROOT)
        process = Fork(verb, self.service, variables, self.log, self.prepare)
        process.start()
        return process

    def _ready(self) -> bool:
        assert self.process.poll() is None, self.log.read_text()[-1500:]
        try:
            return self.http.get("/readyz").is_success
        except httpx.TransportError:
            return False


class Spawned(Server):
    """A service in a new interpreter, where what it imports or how much memory it takes matters."""

    def command(self, verb: str) -> list[str]:
        function = {"serve": "serve", "worker": "work"}[verb]
        code = f"from wvprompt_cli import services; services.{function}({self.service!r})"
        return [sys.executable, "-c", code]
