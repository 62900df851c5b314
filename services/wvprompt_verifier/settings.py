"""The verifier's own settings."""

from pathlib import Path
from typing import ClassVar, Self

from pydantic import Field, FilePath, model_validator

from wvprompt.schemas.common import Name
from wvprompt.server.settings import ServiceSettings


class Settings(ServiceSettings):
    service = "verifier"
    migrations = Path(__file__).with_name("migrations")
    stored_files: ClassVar = {"claims": lambda row: f"claims/{row['id']}"}

    # Jobs that run at once. There can be many, because an audit mostly waits for its suspect.
    job_slots: int = Field(8, ge=0)
    # Counted over all processes, so that one account's slow suspects cannot hold every job slot.
    audits_per_account: int = Field(4, ge=1)
    # An audit that must wait longer than this frees its job slot, and reloads its claim on waking.
    hold_seconds: float = Field(10, ge=0)
    # The least time between a schedule's runs.
    min_interval_seconds: int = Field(300, ge=1)
    reply_seconds: float = Field(30, gt=0)
    max_reply_bytes: int = Field(1 << 20, ge=1)
    # The limit on one audit's transcript. Past a quarter of it, only each reply's digest is kept.
    max_transcript_bytes: int = Field(128 << 20, ge=1, le=512 << 20)

    # Who runs this verifier, for its certificates. By default, the first operator's account.
    operator: Name | None = None

    # An RFC 3161 authority, and a PEM file of the root certificates that its stamps must chain to.
    time_stamp_url: str | None = Field(None, pattern="^https?://")
    time_stamp_roots: FilePath | None = None

    @model_validator(mode="after")
    def _authority_has_roots(self) -> Self:
        if (self.time_stamp_url is None) != (self.time_stamp_roots is None):
            raise ValueError("time_stamp_url and time_stamp_roots go together")
        return self
