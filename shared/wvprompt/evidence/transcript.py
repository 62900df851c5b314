"""What an audit sent and what came back, as JSON Lines: a heading, then each request in turn.

A reply beside a plain digest of its query would give a licence's code away: any server could hash
what it is asked, and replay that reply. So digests are HMACs, with a key derived from the claim.
"""

import base64
import hashlib
import hmac
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal, NamedTuple, TypeVar

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError

from wvprompt.claims.claim import Claim
from wvprompt.claims.plan import Query
from wvprompt.errors import InvalidInputError, explain

MAX_BYTES = 2**30
MAX_REPLY_BYTES = 2_048

Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
_Line = TypeVar("_Line", bound=BaseModel)


class Server(BaseModel):
    model_config = ConfigDict(frozen=True)

    address: str | None = None  # The peer's IP address and port.
    tls_certificate: str | None = None  # As PEM.


class Exchange(BaseModel):
    """One request and its reply. Its JSON is stored, encrypted, until the audit ends."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    at: AwareDatetime
    request_sha256: Sha256  # The digest of the request's body.
    status: int | None = None  # None where no reply came.
    # The reply without credentials, and then truncated. None if none came, or it was not kept.
    reply: bytes | None = Field(default=None, repr=False)
    reply_sha256: Sha256 | None = None  # The digest of the whole reply.
    server: Server | None = None


class Sent(NamedTuple):
    """An exchange and its query, which a metadata request lacks. Only the last try has a label."""

    exchange: Exchange
    view: str | None = None  # The round's name.
    query: Query | None = None
    label: str | None = None
    problem: str | None = None


class Heading(BaseModel):
    format: Literal["wvprompt transcript"] = "wvprompt transcript"
    version: Literal[1] = 1
    audit: str
    claim_sha256: Sha256
    servers: list[Server]


class RequestLine(BaseModel):
    at: AwareDatetime
    view: str | None = None
    query: Sha256 | None = None
    request: Sha256
    server: int | None = None  # An index into the heading's servers.
    status: int | None = None
    label: str | None = None
    problem: str | None = None
    reply: str | None = None
    reply_base64: str | None = None  # For a reply that is not UTF-8.
    whole_reply: Sha256 | None = None


class TranscriptFacts(BaseModel):
    """What a certificate says of its transcript."""

    sha256: Sha256
    requests: int = Field(ge=0)

    @classmethod
    def of(cls, transcript: bytes) -> "TranscriptFacts":
        lines = transcript.count(b"\n")
        return cls(sha256=hashlib.sha256(transcript).hexdigest(), requests=max(0, lines - 1))


class Digests:
    """One audit's keyed digests. The claim's own digest is public, but does not give their key."""

    def __init__(self, claim: Claim, audit: str) -> None:
        self._key = hmac.digest(
            f"wvprompt transcript 1 {audit}".encode(), claim.to_bytes(), "sha256"
        )

    def query(self, view: str, query: Query) -> str:
        return self._of(f"query {query.kind} {query.item} {view}")

    def request(self, body_sha256: str) -> str:
        return self._of(f"request {body_sha256}")

    def reply(self, body_sha256: str) -> str:
        """A keyed digest, because a plain one would let an echoed image or password be guessed."""
        return self._of(f"reply {body_sha256}")

    def _of(self, text: str) -> str:
        return hmac.digest(self._key, text.encode(), "sha256").hex()


def write(claim: Claim, audit: str, sent: Iterable[Sent]) -> bytes:
    """Build the transcript. Store these exact bytes, since the certificate holds their digest."""
    digests, servers, lines = Digests(claim, audit), dict[Server, int](), list[str]()
    for exchange, view, query, label, problem in sent:
        entry = RequestLine(
            at=exchange.at,
            view=view,
            query=digests.query(view, query) if view and query else None,
            request=digests.request(exchange.request_sha256),
            server=servers.setdefault(exchange.server, len(servers)) if exchange.server else None,
            status=exchange.status,
            label=label,
            problem=problem,
            whole_reply=exchange.reply_sha256 and digests.reply(exchange.reply_sha256),
        )
        if exchange.reply is not None:
            reply = exchange.reply[:MAX_REPLY_BYTES]
            try:
                entry.reply = reply.decode()
            except UnicodeDecodeError:
                entry.reply_base64 = base64.b64encode(reply).decode()
        lines.append(entry.model_dump_json(exclude_none=True))
    heading = Heading(audit=audit, claim_sha256=claim.digest(), servers=list(servers))
    return "".join(f"{line}\n" for line in (heading.model_dump_json(), *lines)).encode()


def read(transcript: bytes) -> tuple[Heading, Iterator[RequestLine]]:
    first, *others = transcript.splitlines() or [b""]
    return _parsed(Heading, first), (_parsed(RequestLine, line) for line in others)


def _parsed(model: type[_Line], line: bytes) -> _Line:
    try:
        return model.model_validate_json(line)
    except ValidationError as error:
        raise InvalidInputError(
            f"This version cannot read the transcript. {explain(error)}"
        ) from error
