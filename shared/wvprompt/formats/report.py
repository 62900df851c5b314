"""What a job measured of its own prompt, on images that training never saw."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

# Version 1 rehearsed one copy. This is the p-value at which one alone shows the margin.
_SURE_FROM_ONE = 1e-19


class CodeReport(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    bits: int
    strength: float
    # Points of DAcc lost, over a few rehearsal copies.
    cost_mean: float
    cost_worst: float
    # The worst of the rehearsed audits, each of an exact copy.
    matches: int
    p_value: float
    verdict: str
    queries: int
    copies: int = Field(default=1, description="How many were rehearsed.")
    needed: int | None = Field(default=None, description="The matches that a verdict takes.")
    margin: float | None = Field(
        default=None, description="Standard deviations from a copy's mean matches to `needed`."
    )


class Report(BaseModel):
    """`dacc`, `per_class` and `wsr` are shares in 0..1, of a copy that carries a code."""

    model_config = ConfigDict(extra="forbid")

    dacc: float
    uncoded_dacc: float
    per_class: dict[str, float]
    images: int
    wsr: float | None
    code: CodeReport | None
    # Whether every rehearsed copy was caught, with a margin that other copies will keep.
    protected: bool
    # Each way in which the marks fall short, and what to do about it.
    notes: list[str]

    @model_validator(mode="after")
    def _one_rehearsal_must_be_clear(self) -> Self:
        code = self.code
        if self.protected and code and code.copies == 1 and code.p_value > _SURE_FROM_ONE:
            self.protected = False
            self.notes = [
                f"Not protected: one rehearsed copy matched {code.matches} of {code.bits} probes, "
                "so narrowly that other copies may be missed. Embed a new code.",
                *self.notes,
            ]
        return self
