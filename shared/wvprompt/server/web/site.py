"""Adds pages to a service, with their security headers and their error pages."""

from collections.abc import Sequence
from pathlib import Path

from fastapi import APIRouter, FastAPI
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wvprompt.schemas.common import Problem
from wvprompt.server.http.problems import MEDIA_TYPE
from wvprompt.server.web import docs, operating, sign_in
from wvprompt.server.web.rendering import load_templates, render
from wvprompt.server.web.sessions import PREFIX, is_page

_STATIC = f"{PREFIX}/static"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    # With `no-referrer`, a form's own Origin would be sent as null.
    "Referrer-Policy": "same-origin",
}


def add_pages(app: FastAPI, package: str, routers: Sequence[APIRouter]) -> None:
    """Add the shared pages and a service's own `routers` to its application.

    `package` holds the service's `templates` folder, whose `base.html` has its navigation.
    """
    app.state.templates = load_templates(package, app.state.context.settings.service)
    of_queue = [operating.queue_pages] if app.state.queue else []
    for router in (sign_in.router, operating.key_pages, *of_queue, *routers):
        app.include_router(router, include_in_schema=False)
    docs.add_docs(app)
    app.mount(_STATIC, StaticFiles(directory=Path(__file__).with_name("static")))
    app.add_middleware(_with_page_headers)
    app.state.problem_views.append(_error_page)


def _with_page_headers(app: ASGIApp) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "no-cache" if scope["path"].startswith(_STATIC) else "no-store"
                MutableHeaders(scope=message).update({**_HEADERS, "Cache-Control": caching})
            await send(message)

        await app(scope, receive, send_with_headers if is_page(scope.get("path", "")) else send)

    return serve


def _error_page(request: Request, problem: Problem) -> Response | None:
    path, query = request.scope["path"], request.url.query
    # `pages.js` asks for errors as JSON, and shows them inside the form.
    if not is_page(path) or MEDIA_TYPE in request.headers.get("accept", ""):
        return None
    if problem.status != 401:
        return render(request, "error.html", problem.status, problem=problem)
    then = f"{path}?{query}".removesuffix("?") if request.method == "GET" else "/"
    return render(request, "sign_in.html", 200 if path == "/" else 401, then=then)
