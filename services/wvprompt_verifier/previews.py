"""Previews: a few clean images, sent while the caller waits. They do not count as an audit."""

import threading

from fastapi import APIRouter

from wvprompt.audit.preview import Preview, preview
from wvprompt.errors import RateLimitedError
from wvprompt.schemas.verifier import PreviewRequest
from wvprompt.server.http.outgoing import check_destination
from wvprompt_verifier import access, claims
from wvprompt_verifier.context import Auditor, Ctx, suspects_client

router = APIRouter(tags=["audits"])

_SECONDS = 30
# Each preview holds one of the threads that all routes share. An account runs one at a time.
_AT_ONCE = 8
_lock = threading.Lock()
_accounts: set[str] = set()


@router.post("/preview", name="preview")
def send(context: Ctx, caller: Auditor, request: PreviewRequest) -> Preview:
    """Sends a few clean images, and shows the labels that were read. It counts as no attempt."""
    with context.db.read() as session:
        access.usable_claims(session, caller, request.claim, request.suspect, all_claims=False)
    with _lock:
        if caller.account_id in _accounts or len(_accounts) >= _AT_ONCE:
            raise RateLimitedError("Another preview is under way. Try again in a moment.")
        _accounts.add(caller.account_id)
    try:
        check_destination(context.settings, request.suspect.url)
        with suspects_client(context) as http:
            claim = claims.load(context, request.claim)
            return preview(claim, request.suspect, http, seconds=_SECONDS)
    finally:
        _accounts.remove(caller.account_id)
