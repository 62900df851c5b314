"""Runs the three services as three processes on loopback, for `up` and the demo."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, Popen, TimeoutExpired

from filelock import FileLock, Timeout

from wvprompt.errors import ConflictError, UnavailableError
from wvprompt_cli.access import ACCESS_FILE, Access, provision
from wvprompt_cli.services import Service, serve

HOST = "127.0.0.1"
_LOOPBACK = "127.0.0.0/8,::1/128"
_STOP_SECONDS = 30


@dataclass(frozen=True)
class Stack:
    home: Path
    access: Access
    processes: dict[str, Popen[bytes]]

    def check(self) -> None:
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise UnavailableError(
                    f"The {name} stopped, with status {process.returncode}. "
                    f"Its log is {_log(self.home, name)}."
                )


def loopback_urls(ports: Sequence[int]) -> dict[str, str]:
    return {name.value: f"http://{HOST}:{port}" for name, port in zip(Service, ports, strict=True)}


@contextmanager
def running(home: Path, port: int | None = None) -> Iterator[Stack]:
    """Serve on `port` and the next two, or on any free ports, for the length of the block."""
    home = home.resolve()
    (home / "logs").mkdir(parents=True, exist_ok=True)
    with ExitStack() as cleanup:
        try:
            cleanup.enter_context(FileLock(home / "up.lock", blocking=False))
        except Timeout:
            raise ConflictError(f"The services in {home} are already running.") from None
        ports = _free_ports(port)
        urls = loopback_urls(ports)
        # Scripts wait for access.json to appear, so it has another name until all is ready.
        ready, waiting = home / ACCESS_FILE, home / f".{ACCESS_FILE}"
        if ready.exists():
            ready.replace(waiting)
        stack = Stack(home, provision(home, waiting, urls, urls), {})
        cleanup.callback(_stop, stack)
        for name, own_port in zip(urls, ports, strict=True):
            stack.processes[name] = _start(home, name, own_port)
        while not all(map(_listens, ports)):
            stack.check()
            time.sleep(0.1)
        waiting.replace(ready)
        yield stack


def _free_ports(first: int | None) -> list[int]:
    with ExitStack() as sockets:
        ports = []
        for wanted in (0, 0, 0) if first is None else range(first, first + 3):
            try:
                listener = sockets.enter_context(socket.create_server((HOST, wanted)))
            except OSError as error:
                raise ConflictError(
                    f"Port {wanted} cannot be used: {os.strerror(error.errno or 0)}. "
                    "Choose three others with --port."
                ) from error
            ports.append(listener.getsockname()[1])
        return ports


def _start(home: Path, name: str, port: int) -> Popen[bytes]:
    variables = {
        "WVPROMPT_HOME": str(home),
        "WVPROMPT_HOST": HOST,
        "WVPROMPT_PORT": str(port),
        "WVPROMPT_ALLOW_OUTGOING": f"{_LOOPBACK},{os.environ.get('WVPROMPT_ALLOW_OUTGOING', '')}",
    }
    with _log(home, name).open("ab") as log:
        return Popen(
            # -P keeps the user's own files, such as a `random.py`, off the import path.
            [sys.executable, "-P", "-m", "wvprompt_cli.stack", "serve", name],
            env=os.environ | variables,
            stdin=PIPE,
            stdout=log,
            stderr=log,
        )


def _listens(port: int) -> bool:
    """Whether the port is open, which a service's port is only once it has started."""
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _stop(stack: Stack) -> None:
    for process in stack.processes.values():
        assert process.stdin
        process.stdin.close()  # On Windows, a signal would kill it outright.
    for process in stack.processes.values():
        try:
            process.wait(_STOP_SECONDS)
        except TimeoutExpired:
            process.kill()
            process.wait()


def _log(home: Path, name: str) -> Path:
    return home / "logs" / f"{name}.log"


def _stop_with_parent() -> None:
    """Stop this service when its stdin closes, as it does even if the parent gets `kill -9`."""
    os.read(sys.stdin.fileno(), 1)
    signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    serve(sys.argv[-1])
