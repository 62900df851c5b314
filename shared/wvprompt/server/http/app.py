"""The FastAPI application around a service's own routes."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from importlib.metadata import version
from typing import Any

import anyio
from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from prometheus_client import CollectorRegistry, ProcessCollector
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from wvprompt.schemas.common import Problem
from wvprompt.server.http import routes
from wvprompt.server.http.gate import Callers, Gate
from wvprompt.server.http.problems import MEDIA_TYPE, reply_to
from wvprompt.server.http.telemetry import Telemetry
from wvprompt.server.http.threads import THREADS, within_account_limit
from wvprompt.server.jobs.queue import Queue
from wvprompt.server.pools import FairPool
from wvprompt.server.store import trash
from wvprompt.server.store.context import Context
from wvprompt.server.web.forms import refuse_repeats

_PROBLEM = {"content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}


async def _each_parameter_once(request: Request) -> None:
    refuse_repeats(request.query_params)


def build_app(
    context: Context[Any],
    routers: Sequence[APIRouter],
    *,
    description: str,
    body_limits: Mapping[str, int],
    background: AbstractContextManager[object] | None = None,
    queue: Queue | None = None,
) -> FastAPI:
    """Build a service's application from its own `routers` and the shared routes and middleware.

    `body_limits` maps a path's first segment, such as `/prompts`, to a larger limit in bytes.
    `background` is entered before the first request, and left after the last. `queue` lets
    operators see and cancel every account's jobs.
    """
    work = background or nullcontext()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        anyio.to_thread.current_default_thread_limiter().total_tokens = THREADS
        await run_in_threadpool(trash.empty, context)
        # In a thread, because DBOS refuses its blocking calls on an event loop.
        await run_in_threadpool(work.__enter__)
        yield
        await run_in_threadpool(work.__exit__, None, None, None)
        context.db.engine.dispose()

    app = FastAPI(
        title=f"wvprompt {context.settings.service}",
        description=description,
        version=version("wvprompt"),
        lifespan=lifespan,
        dependencies=[
            Depends(_each_parameter_once),
            Depends(within_account_limit, scope="function"),
        ],
        # FastAPI would answer these two itself. Any other error reaches `Telemetry`.
        exception_handlers={HTTPException: reply_to, RequestValidationError: reply_to},
        # Both of FastAPI's viewers load their scripts from a CDN. Ours is in `web.docs`.
        docs_url=None,
        redoc_url=None,
        responses={
            "4XX": {"description": "The request was refused.", **_PROBLEM},
            "5XX": {"description": "The service is busy, or cannot do this now.", **_PROBLEM},
        },
    )
    app.state.context = context
    app.state.queue = queue
    app.state.callers = Callers(context.db)
    each = context.settings.threads_per_account
    app.state.threads = FairPool("requests", threads=THREADS, each=each)
    app.state.problem_views = []
    app.state.registry = CollectorRegistry()
    ProcessCollector(registry=app.state.registry)
    app.add_middleware(Gate, app.state.callers, context.settings.rate_limit, body_limits)
    app.add_middleware(Telemetry, app.state.registry)
    queue_routes = [routes.queue_routes] if queue else []
    for router in (*routers, *queue_routes, routes.key_routes, routes.health):
        app.include_router(router)
    return app
