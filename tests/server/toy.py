"""The smallest service with jobs. A job counts, and keeps its count in storage."""

import os
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path
from typing import ClassVar

from dbos import DBOS
from fastapi import APIRouter, Request, Response

from tests.servers import Server
from wvprompt.errors import InvalidInputError, OutageError
from wvprompt.server.http.access import AnyContext, Developer
from wvprompt.server.http.app import build_app
from wvprompt.server.http.idempotency import Idempotency
from wvprompt.server.http.threads import in_thread
from wvprompt.server.jobs.runner import Jobs, prune, working
from wvprompt.server.settings import ServiceSettings
from wvprompt.server.store.context import Context
from wvprompt.server.store.tables import new_id

router = APIRouter()
released = threading.Event()


class Settings(ServiceSettings):
    service = "toy"
    has_tasks = True
    migrations = Path(__file__).with_name("no-migrations")
    stored_files: ClassVar = {"api_keys": lambda row: row["note"] == "needs a file" and "claims/1"}


def unfinished(context):
    ended = {Path(key).name for key in context.storage.keys("ended")}
    return [Path(key).name for key in context.storage.keys("jobs") if Path(key).name not in ended]


def run(context, job_id):
    order = context.storage.get(f"jobs/{job_id}").decode()
    if order == "refuse":
        raise InvalidInputError("No good.")
    if order == "outage":
        raise OutageError("The storage is away.")
    if order == "blip":
        context.storage.put(f"jobs/{job_id}", b"1")
        raise OutageError("The storage is away.")
    if order == "crash":
        os._exit(9)
    for count in range(len(context.storage.keys(f"steps/{job_id}")), int(order)):
        time.sleep(0.1)
        context.storage.put(f"steps/{job_id}/{count:03}-{os.getpid()}-{new_id()}", b"")
        yield
    context.storage.put(f"ended/{job_id}", b"done")


def fail(context, job_id, message):
    context.storage.put(f"ended/{job_id}", message.encode())


JOBS = Jobs(unfinished, run, fail)


@router.post("/jobs")
def start(order: str, context: AnyContext, _: Developer, once: Idempotency) -> str:
    job_id = once.id_for(order)
    context.storage.put(f"jobs/{job_id}", order.encode())
    context.job_added.set()
    return job_id


@router.post("/give-up")
def give_up(worker: str, _: Developer) -> int:
    return len(DBOS.recover_workflows([worker]))


@router.post("/prune")
def prune_all(_: Developer) -> list[str]:
    """Returns the jobs that DBOS still knows."""
    prune(timedelta(0))
    return [item.workflow_id for item in DBOS.list_workflows()]


@router.post("/large")
@router.post("/upload")
async def upload(request: Request, _: Developer) -> int:
    return len(await request.body())


@router.get("/slow")
def slow(context: AnyContext, _: Developer) -> str:
    context.storage.put("slow/started", b"")
    time.sleep(1)
    return "finished"


@router.get("/held")
def held(context: AnyContext, _: Developer) -> None:
    context.storage.put(f"held/{new_id()}", b"")
    released.wait()


@router.get("/held-async")
async def held_async(context: AnyContext, caller: Developer) -> None:
    await in_thread(held, context, caller)


@router.post("/release")
def release(_: Developer) -> None:
    released.set()


@router.get("/zeros")
def zeros(count: int) -> Response:
    return Response(bytes(count))


@router.get("/bug")
def bug() -> None:
    raise RuntimeError("an inner detail")


def create_app(settings):
    context = Context(settings)
    background = working(context, JOBS)
    return build_app(
        context, [router], description="", body_limits={"/upload": 100}, background=background
    )


def install():
    """Let `serve` and `worker` find this module as they find a real service's."""
    for part in ("settings", "app"):
        sys.modules[f"wvprompt_toy.{part}"] = sys.modules[__name__]


class Toy(Server):
    prepare = staticmethod(install)

    def load_settings(self):
        return Settings(**self.settings)
