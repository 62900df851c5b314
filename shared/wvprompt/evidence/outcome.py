"""What an audit finds. These models also appear in replies and certificates."""

from typing import Literal

from pydantic import BaseModel, Field

from wvprompt.claims.claim import MAX_CLASSES, MAX_CLEAN, MAX_PROBES

Verdict = Literal["copy", "no_evidence", "inconclusive"]


class Statistic(BaseModel):
    name: Literal["licence_code", "same_task", "paper_t_test", "proposition_1", "flips"]
    view: str
    counts: dict[str, int]
    p_value: float | None = Field(description="Null where too few answers came to compute it.")


class Tally(BaseModel):
    """Everything that the licence code's p-value is computed from, and nothing secret."""

    views: int = Field(ge=1, le=1000, description="How many the audit might have sent.")
    classes: list[str] = Field(max_length=MAX_CLASSES)
    clean: list[tuple[int, str | None]] = Field(
        max_length=MAX_CLEAN,
        description="Each clean image's class, and the suspect's answer to it.",
    )
    probes: list[tuple[int | None, str | None]] = Field(
        max_length=MAX_PROBES,
        description="The class that the closest licence expects of each probe, and the answer.",
    )


class Outcome(BaseModel):
    verdict: Verdict
    p_value: float
    licensee: str | None = Field(description="Named only when the verdict is `copy`.")
    authorised: bool | None = Field(description="Whether that licence lists the suspect's URL.")
    queries: int
    summary: str
    tests: list[Statistic]
    view: str = Field(description="The view in which a licence matched best.")
    matches: int
    bits: int
    tally: Tally = Field(repr=False)
