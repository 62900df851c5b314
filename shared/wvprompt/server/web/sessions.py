"""Identifies a browser by sign-in link or session cookie, and refuses cross-site requests.

A cookie stands for an API key without holding it. It works only on pages, and only while that key
is valid.
"""

import hashlib
import secrets
from datetime import timedelta
from typing import Literal

from sqlalchemy import delete, select
from sqlalchemy.orm import Session
from starlette.requests import Request

from wvprompt.errors import ForbiddenError
from wvprompt.server.store.database import Database
from wvprompt.server.store.keys import Caller, caller_of
from wvprompt.server.store.tables import ApiKey, Token, now

PREFIX = "/ui"
SIGN_IN = f"{PREFIX}/sign-in"
LINK = f"{PREFIX}/link"

Kind = Literal["link", "session"]
LIFETIMES: dict[Kind, timedelta] = {"link": timedelta(days=1), "session": timedelta(days=7)}


def is_page(path: str) -> bool:
    return path == "/" or path.startswith(f"{PREFIX}/")


def issue(db: Database, kind: Kind, key_id: str) -> str:
    token, expires_at = secrets.token_urlsafe(24), now() + LIFETIMES[kind]
    with db.write() as session:
        session.execute(delete(Token).where(Token.expires_at < now()))
        session.add(Token(digest=_digest(kind, token), key_id=key_id, expires_at=expires_at))
    return token


def spend(db: Database, kind: Kind, token: str) -> Caller | None:
    """Delete a token, and return the caller that it stood for."""
    digest = _digest(kind, token)
    with db.write(digest) as session:
        caller = _holder(session, digest)
        session.execute(delete(Token).filter_by(digest=digest))
    return caller


def sign_in_link(db: Database, url: str, key_id: str) -> str:
    """Make a link that signs in once, so a copy in a terminal or a browser's history is useless."""
    return f"{url}{LINK}?token={issue(db, 'link', key_id)}"


def cookie_name(request: Request) -> str:
    # Browsers share cookies between a host's ports, and each port may be another service.
    return f"wvprompt_{request.url.port or 0}"


def visitor(db: Database, request: Request) -> Caller | None:
    if _is_forged(request):
        raise ForbiddenError(
            "This request came from another site, so it was refused. "
            "If you followed a sign-in link, paste it into the address bar."
        )
    if token := request.cookies.get(cookie_name(request)):
        with db.read() as session:
            return _holder(session, _digest("session", token))
    return None


def _is_forged(request: Request) -> bool:
    """Whether another origin made this request, other than by a plain link to a page.

    A SameSite cookie is not enough, because it treats every port of a host as the same site.
    """
    headers, reads = request.headers, request.method in ("GET", "HEAD")
    if site := headers.get("sec-fetch-site"):
        follows_link = reads and headers.get("sec-fetch-dest") == "document"
        signs_in = request.scope["path"] == LINK
        return site not in ("same-origin", "none") and (signs_in or not follows_link)
    # Browsers send Sec-Fetch-Site only over HTTPS or to loopback, but Origin with every POST.
    return not reads and headers.get("origin", "").partition("://")[2] != headers.get("host")


def _holder(session: Session, digest: str) -> Caller | None:
    keys = select(ApiKey).join(Token).where(Token.digest == digest, Token.expires_at > now())
    return caller_of(session.scalar(keys))


def _digest(kind: Kind, token: str) -> str:
    return hashlib.sha256(f"{kind} {token}".encode()).hexdigest()
