"""Signing in, with a key or a link, and signing out."""

import re

from fastapi import APIRouter, Request, Response

from wvprompt.errors import InvalidInputError
from wvprompt.schemas.common import Role
from wvprompt.server.http.access import AnyContext
from wvprompt.server.store.database import Database
from wvprompt.server.store.keys import Caller, find_caller
from wvprompt.server.web import sessions
from wvprompt.server.web.forms import Fields
from wvprompt.server.web.operating import KEYS
from wvprompt.server.web.rendering import go_to, render

_OWN_PAGE = re.compile(r"/(ui/[\w/-]*)?(\?[\w%&=+.~-]*)?", re.ASCII)

router = APIRouter()


@router.get(sessions.SIGN_IN)
def form(request: Request) -> Response:
    return render(request, "sign_in.html", then="/")


@router.post(sessions.SIGN_IN)
def with_key(request: Request, context: AnyContext, fields: Fields) -> Response:
    caller = find_caller(context.db, fields.get("key", ""))
    if caller is None:
        raise InvalidInputError(
            "This key does not work here. It may be revoked, or belong to another service."
        )
    then = fields.get("then", "/")
    return _admit(request, context.db, caller, then if _OWN_PAGE.fullmatch(then) else "/")


@router.get(sessions.LINK)
def with_link(request: Request, context: AnyContext, token: str = "") -> Response:
    if caller := sessions.spend(context.db, "link", token):
        return _admit(request, context.db, caller, "/")
    if request.state.caller:
        return go_to("/")
    return render(request, "sign_in.html", status=401, then="/", spent_link=True)


@router.post("/ui/sign-out")
def sign_out(request: Request, context: AnyContext) -> Response:
    name, response = sessions.cookie_name(request), go_to("/")
    sessions.spend(context.db, "session", request.cookies[name])
    response.delete_cookie(name)
    return response


def _admit(request: Request, db: Database, caller: Caller, then: str) -> Response:
    if then == "/" and caller.roles == {Role.OPERATOR}:  # The home page may refuse this role.
        then = KEYS
    name, response = sessions.cookie_name(request), go_to(then)
    # End the old session now. Once its cookie is replaced, signing out can no longer end it.
    sessions.spend(db, "session", request.cookies.get(name, ""))
    response.set_cookie(
        name,
        sessions.issue(db, "session", caller.key_id),
        max_age=int(sessions.LIFETIMES["session"].total_seconds()),
        httponly=True,
        samesite="lax",
        # Behind a proxy that terminates TLS, only Origin may show the browser's scheme.
        secure=request.headers.get("origin", str(request.url)).startswith("https:"),
    )
    return response
