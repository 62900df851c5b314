"""The developer service's tables. A column named `sealed_*` is encrypted."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, ForeignKey, Index, false
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from wvprompt.server.store.tables import TYPES, Created, Id, Owner


class Table(DeclarativeBase):
    type_annotation_map = TYPES


class ConnectionRow(Table):
    __tablename__ = "connections"

    account_id: Mapped[Owner] = mapped_column(primary_key=True)
    service: Mapped[str] = mapped_column(primary_key=True)
    url: Mapped[str]
    sealed_key: Mapped[bytes]


class ProviderUrlRow(Table):
    """Each address that an account's provider has had. Its tasks there outlive the connection."""

    __tablename__ = "provider_urls"

    account_id: Mapped[str] = mapped_column(primary_key=True)
    url: Mapped[str] = mapped_column(primary_key=True)


class DatasetRow(Table):
    __tablename__ = "datasets"

    id: Mapped[Id]
    account_id: Mapped[Owner]
    name: Mapped[str]
    # A named set is loaded by its name, and takes no storage.
    named: Mapped[bool]
    contents: Mapped[dict[str, Any]]
    created_at: Mapped[Created]


class SampleRow(Table):
    __tablename__ = "samples"

    dataset_id: Mapped[str] = mapped_column(
        ForeignKey(DatasetRow.id, ondelete="CASCADE"), primary_key=True
    )
    number: Mapped[int] = mapped_column(primary_key=True)
    jpeg: Mapped[bytes]


class JobRow(Table):
    __tablename__ = "jobs"

    id: Mapped[Id]
    account_id: Mapped[Owner]
    kind: Mapped[str]
    name: Mapped[str]
    # No foreign keys: a job's record outlives its dataset and its prompts.
    dataset_id: Mapped[str] = mapped_column(default="")
    source_id: Mapped[str | None]
    prompt_id: Mapped[str | None]
    # The recipe may name the trigger's target.
    sealed_recipe: Mapped[bytes]
    status: Mapped[str] = mapped_column(index=True, default="queued")
    progress: Mapped[dict[str, Any]] = mapped_column(default=dict)
    history: Mapped[list[dict[str, float]]] = mapped_column(JSON, deferred=True, default=list)
    warnings: Mapped[list[str]] = mapped_column(default=list)
    # The names of an attack job's attacks, and the results that it has measured so far.
    attacks: Mapped[list[str]] = mapped_column(default=list)
    table: Mapped[list[dict[str, Any]]] = mapped_column("attack_table", JSON, default=list)
    # A copy job's licence. Copies that were asked for in bulk wait behind the account's other jobs.
    licence_id: Mapped[str | None] = mapped_column(index=True)
    licensee: Mapped[str | None]
    can_wait: Mapped[bool] = mapped_column(default=False, server_default=false())
    error: Mapped[str | None]
    # The number of its current turn (see `turns`), and when its latest turn began or ended.
    turn: Mapped[int] = mapped_column(default=0, server_default="0")
    served_at: Mapped[datetime | None]
    created_at: Mapped[Created]
    ended_at: Mapped[datetime | None]


class PromptRow(Table):
    __tablename__ = "prompts"

    id: Mapped[Id]
    account_id: Mapped[Owner]
    name: Mapped[str]
    dataset_id: Mapped[str | None]
    facts: Mapped[dict[str, Any]]
    # The storage key of the encrypted bundle, or of the prompt file if it has no marks yet.
    file_key: Mapped[str]
    sealed_picture: Mapped[bytes] = mapped_column(deferred=True)
    claim_id: Mapped[str | None]
    # The prompt that it was reissued from, which may since have been deleted.
    replaces: Mapped[str | None]
    created_at: Mapped[Created]
    # A deleted prompt keeps its row if it has licences. Its file is then the claim alone.
    deleted_at: Mapped[datetime | None]


class LicenceRow(Table):
    __tablename__ = "receipts"
    # A licensee may hold two draws of one claim, if a restore lost the first for a time.
    __table_args__ = (Index("ix_receipts_licence", "prompt_id", "claim_id", "licensee"),)

    id: Mapped[Id]
    prompt_id: Mapped[str] = mapped_column(ForeignKey(PromptRow.id))
    claim_id: Mapped[str]  # Differs for each verifier.
    licensee: Mapped[str]
    # The verifier's whole reply, with the signs and the receipt.
    sealed_licence: Mapped[bytes]
    # The SHA-256 of the copy, set when it is trained or first looked for at the provider.
    sha256: Mapped[str | None]
    # The storage key of a trained copy, and what was measured of it.
    copy_key: Mapped[str | None]
    copy_check: Mapped[dict[str, Any] | None]
