"""The verifier's tables. A column named `sealed...` is encrypted."""

from datetime import datetime
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel
from sqlalchemy import JSON, BigInteger, ForeignKey, String, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from wvprompt.audit.redaction import redact
from wvprompt.claims.plan import Kind
from wvprompt.schemas.verifier import HistoryEntry
from wvprompt.server.store.tables import TYPES, Account, Created, Id, new_id

# Audits with an older form may have stored labels that masking renamed. See `journal.py`.
FORM_VERSION = 3

Reply = TypeVar("Reply", bound=BaseModel)
OfClaim = Annotated[str, mapped_column(ForeignKey("claims.id"), index=True)]
Ordinal = Annotated[int, mapped_column(server_default="1")]
Count = Annotated[int, mapped_column(default=0, server_default="0")]


class Table(DeclarativeBase):
    type_annotation_map = TYPES

    def as_reply(self, model: type[Reply], /, **fields: object) -> Reply:
        """Build `model` from `fields`, and fill its other fields from columns of the same name."""
        shared = model.model_fields.keys() & self.__table__.columns.keys()
        return model.model_validate({name: getattr(self, name) for name in shared} | fields)


class RecordRow(Table):
    """Whether an account's record (its seals, claims and licences) is known to be complete."""

    __tablename__ = "records"

    account_id: Mapped[str] = mapped_column(ForeignKey(Account.__table__.c.id), primary_key=True)
    last_write: Mapped[str | None]  # The storage key of its latest file in the log.
    gap_at: Mapped[datetime | None]  # Writes from before then may have been lost.
    confirmed_at: Mapped[datetime | None]  # When its owner confirmed it, after that gap.


class SealRow(Table):
    """A seal's draw. `digest` is that of a trained seal's claim, or of a seal of triggers."""

    __tablename__ = "seals"

    id: Mapped[Id]
    account_id: Mapped[str] = mapped_column(ForeignKey(Account.__table__.c.id), index=True)
    digest: Mapped[str]
    sealed_nonce: Mapped[bytes]
    ordinal: Mapped[int]
    drawn_at: Mapped[datetime]


class ClaimRow(Table):
    """A claim, whose file is in storage and is never altered. Neither file nor row is deleted."""

    __tablename__ = "claims"

    id: Mapped[str] = mapped_column(primary_key=True)
    position: Mapped[str] = mapped_column(default=new_id, unique=True)  # Sorts by age.
    account_id: Mapped[str] = mapped_column(ForeignKey(Account.__table__.c.id), index=True)
    name: Mapped[str | None]
    replaces: Mapped[str | None]  # The claim of the version before. Set once.
    digest: Mapped[str]
    classes: Mapped[list[str]]
    bits: Mapped[int]  # The length of each licence's code.
    seal_bits: Mapped[Count]  # The length of a trained seal, whose signs follow the code's.
    has_trigger: Mapped[bool]
    licence_cap: Mapped[int]
    draws: Mapped[int] = mapped_column(default=0)
    revision: Mapped[Count]
    time_stamp: Mapped[bytes | None]
    ordinal: Mapped[Ordinal]  # Its number among the account's claims and seals.
    seal_digest: Mapped[str | None]
    seal_id: Mapped[str | None]  # Set only if this verifier drew that seal for this account.
    sizes: Mapped[dict[str, Any] | None]  # See `claims.sizes_of`.
    created_at: Mapped[Created]

    owner: Mapped[Account] = relationship(lazy="selectin")


def claim_file(claim_id: str) -> str:
    return f"claims/{claim_id}"


class LicenceRow(Table):
    __tablename__ = "licences"
    __table_args__ = (UniqueConstraint("claim_id", "serial"),)

    id: Mapped[Id]
    claim_id: Mapped[OfClaim]
    serial: Mapped[int]
    licensee: Mapped[str] = mapped_column(index=True)
    sealed_signs: Mapped[bytes]
    sealed_nonce: Mapped[bytes | None]  # The first release drew signs without a nonce.
    history: Mapped[list[dict[str, Any]]] = mapped_column(JSON, server_default="[]")
    drawn_at: Mapped[datetime]

    @property
    def entries(self) -> list[HistoryEntry]:
        return [HistoryEntry.model_validate(entry) for entry in self.history]


class GrantRow(Table):
    __tablename__ = "grants"
    __table_args__ = (UniqueConstraint("claim_id", "account_id"),)

    id: Mapped[Id]
    claim_id: Mapped[OfClaim]
    # The account that may audit.
    account_id: Mapped[str] = mapped_column(ForeignKey(Account.__table__.c.id), index=True)
    urls: Mapped[list[str]]

    auditor: Mapped[Account] = relationship(lazy="selectin")


class AuditRow(Table):
    __tablename__ = "audits"

    id: Mapped[Id]
    claim_id: Mapped[OfClaim]
    # Who asked for it.
    account_id: Mapped[str] = mapped_column(ForeignKey(Account.__table__.c.id), index=True)
    status: Mapped[str] = mapped_column(index=True)
    created_at: Mapped[Created]

    # Fixed when the audit is requested.
    form: Mapped[dict[str, Any]]
    sealed_suspect: Mapped[bytes | None]  # Holds the credentials, so it is erased at the end.
    limits: Mapped[dict[str, Any]]
    seed: Mapped[int] = mapped_column(BigInteger)
    draws: Mapped[int]  # The number of licences at that time. Later ones are not tested.
    host: Mapped[str] = mapped_column(server_default="")
    # Its number among the audits of its claim, and among those of its seal, at that host.
    ordinal: Mapped[Ordinal]
    seal_ordinal: Mapped[Ordinal]
    task_audit: Mapped[str | None] = mapped_column(index=True)  # Members run one by one.

    # Its progress.
    started_at: Mapped[datetime | None]
    description: Mapped[dict[str, Any] | None]
    first_block: Mapped[int | None]  # The block of probes that it starts with.
    queries: Mapped[int] = mapped_column(default=0)
    queries_per_view: Mapped[int | None]
    view: Mapped[str | None]
    pace: Mapped[dict[str, Any] | None]
    waiting: Mapped[dict[str, Any] | None]  # Its last wait, which may be over.
    # How often a long wait has ended its job. Each later job has a new id.
    pauses: Mapped[Count] = mapped_column("naps")
    wakes_at: Mapped[datetime | None]  # When such a wait ends. Cleared when the next job starts.
    recorded_bytes: Mapped[Count]

    # How it ended.
    finished_at: Mapped[datetime | None]
    result: Mapped[dict[str, Any] | None]
    certificate: Mapped[bytes | None] = mapped_column(deferred=True)
    sealed_transcript: Mapped[bytes | None] = mapped_column(deferred=True)

    auditor: Mapped[Account] = relationship(lazy="selectin")

    @property
    def shown_form(self) -> dict[str, Any]:
        """The suspect as it may be shown. Release 0.1.0 stored its URL with any key still in it."""
        form = self.form
        return form if "version" in form else form | {"url": redact(form["url"])}


UNFINISHED = AuditRow.status.in_(("queued", "running"))


class AnswerRow(Table):
    """A query with its answer or failure. Its image is rendered again from the claim on demand."""

    __tablename__ = "answers"
    __table_args__ = (UniqueConstraint("audit_id", "view", "kind", "item"),)

    id: Mapped[Id]
    audit_id: Mapped[str] = mapped_column(ForeignKey("audits.id"))
    view: Mapped[str]
    kind: Mapped[Kind] = mapped_column(String)
    item: Mapped[int]
    sealed_label: Mapped[bytes | None]  # A label can reveal the trigger's target.
    sealed_problem: Mapped[bytes | None]  # It may quote the reply.
    problem: Mapped[str | None]  # As the first release wrote it, with no quote.


class ExchangeRow(Table):
    """A request and reply of an unfinished audit. When it ends, these rows become a transcript."""

    __tablename__ = "exchanges"

    id: Mapped[Id]
    audit_id: Mapped[str] = mapped_column(ForeignKey("audits.id"), index=True)
    sealed: Mapped[bytes]


class ScheduleRow(Table):
    __tablename__ = "schedules"

    id: Mapped[Id]
    claim_id: Mapped[OfClaim]
    account_id: Mapped[str] = mapped_column(ForeignKey(Account.__table__.c.id), index=True)
    created_at: Mapped[Created]
    all_claims: Mapped[bool]
    form: Mapped[dict[str, Any]]
    sealed_suspect: Mapped[bytes | None]  # Erased when the schedule stops.
    limits: Mapped[dict[str, Any]]
    every: Mapped[int]
    sealed_webhook: Mapped[bytes | None]

    next_at: Mapped[datetime | None]
    stopped: Mapped[str | None]
    runs: Mapped[Count]
    running: Mapped[str | None]  # A task audit whose end has not yet been noted.
    latest: Mapped[dict[str, Any] | None]
    latest_licensee: Mapped[str | None]
    webhook_problem: Mapped[str | None]

    auditor: Mapped[Account] = relationship(lazy="selectin")


class DeliveryRow(Table):
    """An event that has not yet been delivered to its webhook."""

    __tablename__ = "deliveries"

    id: Mapped[Id]
    schedule_id: Mapped[str] = mapped_column(ForeignKey("schedules.id"), index=True)
    body: Mapped[bytes]
    tries: Mapped[Count]
    due_at: Mapped[datetime]
