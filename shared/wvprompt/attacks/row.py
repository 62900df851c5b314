"""One line of the attack table. It needs no torch, so that clients can read it."""

from typing import Literal

from pydantic import BaseModel, Field

MAX_LOSS = 0.03  # A pirate who loses more DAcc than this has spoilt what they stole.


class Row(BaseModel):
    """One attack's result."""

    # Databases hold stored rows, so a new field needs a default: None, for not measured.

    attack: str
    description: str
    dacc: float
    wsr: float | None
    matches: int
    p_value: float
    verdict: str = Field(
        description="`copy` means that the prompt was recognised. `not_audited` is of a pirate "
        "who lost over 3 points, where the table was asked to skip those."
    )
    from_nothing: float | None = Field(
        description="The DAcc of training from nothing on the pirate's images. Null if skipped."
    )
    matters: bool = Field(
        description="The audit missed the copy, and the pirate is above `from_nothing` or, "
        "without that, within 3 points."
    )
    stolen_dacc: float | None = None
    within: bool | None = Field(default=None, description="Within 3 points of `stolen_dacc`.")
    named: Literal["guilty", "innocent", "nobody"] | None = Field(
        default=None, description="The licensee that the audit named. `innocent` is a fault."
    )
    code_p_value: float | None = None
    seal_p_value: float | None = None
    score: float | None = Field(
        default=None, description="The score of the licence that fits best."
    )
    queries: int | None = Field(default=None, description="How many the audit sent.")
    view: str | None = None
    setting: str | None = Field(
        default=None, description="What the pirate tuned, such as `margin 1.5`."
    )
    pirate_queries: int | None = Field(
        default=None, description="How many labels the pirate took from the copy to train on."
    )
    flagged: float | None = Field(
        default=None, description="The share of the probes that the pirate's detector flags."
    )
