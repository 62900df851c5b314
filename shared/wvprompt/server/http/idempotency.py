"""Idempotency keys, which make a request safe to send again.

An `Idempotency-Key` first reserves an id for the row that its request creates. If a row already has
that id, the creating function returns it. No reply is stored, so a crash can never leave the row
created and the key unrecorded.
"""

import hashlib
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated

from fastapi import Depends, Header, Request
from sqlalchemy import delete

from wvprompt.errors import InvalidInputError
from wvprompt.server.http.access import AnyCaller, AnyContext
from wvprompt.server.store.database import Database
from wvprompt.server.store.tables import Reservation, new_id, now
from wvprompt.server.web import forms, sessions

KEPT_FOR = timedelta(days=1)


@dataclass(frozen=True)
class IdempotencyKey:
    db: Database
    key: str | None
    # A refused form is corrected and sent again with the same key, and is then a new request.
    from_form: bool = False

    def id_for(self, content: bytes | str) -> str:
        """The id for what this request creates, which is the same each time that it is sent.

        `content` identifies the request. It is the body as JSON, or a file's digest.
        """
        if self.key is None:
            return new_id()
        content_digest = _digest(content)
        key_digest = _digest(f"{self.key} {content_digest}" if self.from_form else self.key)
        with self.db.write(key_digest) as session:
            session.execute(delete(Reservation).where(Reservation.created_at < now() - KEPT_FOR))
            row = session.get(Reservation, key_digest)
            if row is None:
                row = Reservation(
                    key_digest=key_digest, content_digest=content_digest, reserved_id=new_id()
                )
                session.add(row)
        if row.content_digest != content_digest:
            raise InvalidInputError("This Idempotency-Key was used for a different request.")
        return row.reserved_id


async def _from_request(
    request: Request,
    context: AnyContext,
    caller: AnyCaller,
    idempotency_key: Annotated[
        str | None,
        Header(max_length=255, description="Sent again within a day, it creates nothing new."),
    ] = None,
) -> IdempotencyKey:
    scope = f"{caller.account_id} {request.url.path}"
    from_form = sessions.is_page(request.url.path)
    key = (await request.form()).get(forms.KEY) if from_form else idempotency_key
    return IdempotencyKey(context.db, f"{scope} {key}" if key else None, from_form)


Idempotency = Annotated[IdempotencyKey, Depends(_from_request)]


def _digest(content: bytes | str) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()
