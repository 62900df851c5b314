"""The routes' dependencies: the verifier's context, signing key, operator and HTTP client."""

from functools import lru_cache
from typing import Annotated, Any

import httpx
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from fastapi import Depends, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from wvprompt.evidence.signing import Signer, new_private_key
from wvprompt.schemas.common import Role
from wvprompt.server.http.access import Allow, context_of
from wvprompt.server.http.outgoing import guarded_client
from wvprompt.server.store.context import Context
from wvprompt.server.store.keys import Caller
from wvprompt.server.store.tables import ApiKey
from wvprompt_verifier.settings import Settings

Ctx = Annotated[Context[Settings], Depends(context_of)]
Auditor = Annotated[Caller, Depends(Allow(Role.AUDITOR, Role.DEVELOPER))]


def returns_file(media_type: str) -> dict[str, Any]:
    """A route's options, so that the OpenAPI page shows a file and not JSON."""
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}


@lru_cache(maxsize=8)
def signer(context: Ctx) -> Signer:
    """The signer, whose key never changes. Call it first outside a transaction, as it may write."""
    return Signer(context.secret("signing-key", new_private_key))


def derived_secret(context: Ctx, purpose: str) -> str:
    """Derive 256 secret bits, in hex, from the signing key, so that a restore keeps them."""
    key = context.secret("signing-key", new_private_key)
    return HKDF(SHA256(), 32, None, purpose.encode()).derive(key).hex()


def operators_account(session: Session) -> str | None:
    """The account of the oldest live key that has the operator's role."""
    live = select(ApiKey).filter_by(revoked_at=None, lender_id=None).order_by(ApiKey.created_at)
    keys = session.scalars(live).all()
    return next((key.account.name for key in keys if Role.OPERATOR in key.roles), None)


def suspects_client(context: Ctx) -> httpx.Client:
    settings = context.settings
    return guarded_client(
        settings, seconds=settings.reply_seconds, max_reply_bytes=settings.max_reply_bytes
    )
