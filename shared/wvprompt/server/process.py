"""Runs a service or a worker as a process, which stops gracefully on SIGTERM or SIGINT."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import NoReturn, TypeVar

import uvicorn
from fastapi import FastAPI

from wvprompt.errors import NotFoundError
from wvprompt.files import scratch, sweep
from wvprompt.server.http.cors import with_cors
from wvprompt.server.http.deadlines import Connection, Deadlines
from wvprompt.server.http.telemetry import log_as_json
from wvprompt.server.settings import ServiceSettings
from wvprompt.server.store.context import Context

S = TypeVar("S", bound=ServiceSettings)

GRACE_SECONDS = 15
_JOIN_SECONDS = 15

log = logging.getLogger(__name__)


def run_server(settings: S, create_app: Callable[[S], FastAPI]) -> NoReturn:
    log_as_json(settings)
    app = with_cors(create_app(settings), settings.cors_origins)
    # uvicorn raises the signal again once it has stopped, and a clean stop should exit with 0.
    _catch_signals()
    log.info("Starting on http://%s:%d", settings.host, settings.port)
    with _marked_as_running(settings):
        uvicorn.run(
            Deadlines(app),
            host=settings.host,
            port=settings.port,
            log_config=None,
            access_log=False,
            server_header=False,
            http=Connection.allowing(settings.client_seconds),
            ws="none",
            # Longer than clients keep an idle connection, so that the client closes it first.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
    _exit()


def run_worker(
    settings: S, work: Callable[[Context[S]], AbstractContextManager[object]]
) -> NoReturn:
    log_as_json(settings)
    context = _open_existing(settings)
    context.db.migrate()
    settings.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    stop = _catch_signals()
    with _marked_as_running(settings), work(context):
        log.info("Waiting for jobs")
        while not stop.wait(1):  # On Windows, signals do not interrupt a wait with no timeout.
            pass
    _exit()


def _open_existing(settings: S) -> Context[S]:
    """Open the service's state. A worker never creates it, so wait a little for the server to."""
    for _ in range(_JOIN_SECONDS):
        with suppress(NotFoundError):
            return Context(settings, create=False)
        time.sleep(1)
    return Context(settings, create=False)


def _marked_as_running(settings: ServiceSettings) -> AbstractContextManager[object]:
    """Hold a file by which `rotate-key` can tell that the service is running."""
    sweep(settings.running_folder)
    return scratch(settings.running_folder)


def _catch_signals() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return stop


def _exit() -> NoReturn:
    # A normal exit would wait for a running job's thread. The job resumes from its checkpoint.
    log.info("Stopped")
    logging.shutdown()
    os._exit(0)
