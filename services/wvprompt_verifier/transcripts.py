"""An audit's requests and replies: a row for each while it runs, and one file at its end."""

import hashlib
import zlib
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import select

from wvprompt.audit.journal import Asked
from wvprompt.claims.claim import Claim
from wvprompt.claims.plan import Query
from wvprompt.evidence import transcript
from wvprompt.evidence.transcript import Exchange, Sent, Server
from wvprompt_verifier.audits import stored_query
from wvprompt_verifier.context import Ctx
from wvprompt_verifier.tables import AnswerRow, ExchangeRow


class _StoredExchange(BaseModel):
    """A stored exchange. TLS certificates are long, so a repeated server is only a `server_key`."""

    version: Literal[1] = 1
    exchange: Exchange
    server_key: str | None
    asked: Asked | None


class Recorder:
    """Encrypts exchanges. Past a quarter of the size limit, it keeps only each reply's digest."""

    def __init__(self, context: Ctx, size: int) -> None:
        self._vault, self._limit = context.vault, context.settings.max_transcript_bytes
        self._server_keys: set[str | None] = set()
        self.size = size

    @property
    def is_full(self) -> bool:
        return self.size >= self._limit

    def encrypted(self, exchange: Exchange, asked: Asked | None) -> bytes:
        exchange, key = exchange.model_copy(), None
        if exchange.server:
            key = hashlib.sha256(exchange.server.model_dump_json().encode()).hexdigest()[:32]
        if key in self._server_keys:
            exchange.server = None
        self._server_keys.add(key)
        if self.size > self._limit // 4:
            exchange.reply = None
        stored = _StoredExchange(exchange=exchange, server_key=key, asked=asked)
        kept = stored.model_dump_json().encode()
        self.size += len(kept)
        return self._vault.encrypt(kept)


def write(context: Ctx, claim: Claim, audit_id: str) -> bytes:
    rows = select(ExchangeRow.sealed).filter_by(audit_id=audit_id).order_by(ExchangeRow.id)
    with context.db.read() as session:
        stored = session.scalars(rows).all()
        answers = session.scalars(select(AnswerRow).filter_by(audit_id=audit_id)).all()
    kept = [_StoredExchange.model_validate_json(context.vault.decrypt(row)) for row in stored]
    servers: dict[str | None, Server] = {
        each.server_key: each.exchange.server for each in kept if each.exchange.server
    }
    sent = [
        Sent(
            each.exchange.model_copy(update={"server": servers.get(each.server_key)}),
            *(each.asked or ()),
        )
        for each in kept
    ]
    last = {(each.view, each.query): place for place, each in enumerate(sent)}
    for row in answers:
        # An answer that the first release stored has no request.
        answer = stored_query(context, row)
        if (place := last.get((answer.view, Query(answer.kind, answer.item)))) is not None:
            sent[place] = sent[place]._replace(label=answer.label, problem=answer.problem)
    return transcript.write(claim, audit_id, sent)


def encrypted(context: Ctx, written: bytes) -> bytes:
    return context.vault.encrypt(zlib.compress(written))


def decrypted(context: Ctx, stored: bytes) -> bytes:
    return zlib.decompress(context.vault.decrypt(stored))
