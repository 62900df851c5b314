"""Interactive API docs: Swagger UI, served from local files and not from a CDN."""

from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from starlette.staticfiles import StaticFiles

from wvprompt.schemas.common import LoanRequest, NewKey, Role
from wvprompt.server.http.access import AnyCaller, AnyContext
from wvprompt.server.store import keys
from wvprompt.server.web.forms import parse
from wvprompt.server.web.rendering import render

PATH = "/docs"
_LOAN_SECONDS = 600
# Users type keys into this page, so it runs no script but ours and sends to no other origin.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; "
    "connect-src 'self'; form-action 'none'; frame-ancestors 'none'; base-uri 'none'"
)

_router = APIRouter()


@_router.get(PATH)
def page(request: Request) -> Response:
    response = render(request, "docs.html")
    response.headers["Content-Security-Policy"] = _POLICY
    return response


@_router.post("/ui/docs-key")
def lend_key(context: AnyContext, caller: AnyCaller) -> NewKey:
    """Lend a short-lived key to a signed-in reader of the docs, as the API accepts no cookie."""
    loan = {"roles": caller.roles - {Role.OPERATOR}, "seconds": _LOAN_SECONDS}
    return keys.lend_key(context.db, caller, parse(LoanRequest, loan))


def add_docs(app: FastAPI) -> None:
    app.include_router(_router, include_in_schema=False)
    app.mount(f"{PATH}/assets", StaticFiles(packages=[("fastapi_offline", "static")]))
    describe = app.openapi
    app.openapi = lambda: _with_examples(describe())  # type: ignore[method-assign]


def _with_examples(description: dict[str, Any]) -> dict[str, Any]:
    """Add an example to each JSON body. Swagger UI's own has placeholders that the API refuses."""
    models = description["components"]["schemas"]
    for route in (route for path in description["paths"].values() for route in path.values()):
        body = route.get("requestBody", {}).get("content", {}).get("application/json")
        if body and "$ref" in body["schema"] and not {"example", "examples"} & body.keys():
            body["example"] = _example(body["schema"], models)
    return description


def _example(schema: dict[str, Any], models: dict[str, Any]) -> object:
    """An example that has only the required fields, and those with an example of their own."""
    if given := schema.get("examples") or schema.get("enum"):
        return given[0]
    if "$ref" in schema:
        return _example(models[schema["$ref"].rpartition("/")[2]], models)
    if "anyOf" in schema:
        return _example(schema["anyOf"][0], models)
    if "items" in schema:
        return [_example(schema["items"], models)]
    if schema.get("type") == "object":
        return {
            name: _example(field, models)
            for name, field in schema.get("properties", {}).items()
            if name in schema.get("required", ()) or field.get("examples", [None])[0] is not None
        }
    return {"integer": 1, "number": 1, "boolean": False}.get(schema.get("type", ""), "text")
