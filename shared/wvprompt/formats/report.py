"""What a job measured of its own prompt, on images that training never saw."""

from pydantic import BaseModel, ConfigDict


class CodeReport(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    bits: int
    strength: float
    # Points of DAcc lost, over a few rehearsal copies.
    cost_mean: float
    cost_worst: float
    # The rehearsed audit of an exact copy.
    matches: int
    p_value: float
    verdict: str
    queries: int


class Report(BaseModel):
    """`dacc`, `per_class` and `wsr` are shares in 0..1, of a copy that carries a code."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    dacc: float
    uncoded_dacc: float
    per_class: dict[str, float]
    images: int
    wsr: float | None
    code: CodeReport | None
    # Whether a rehearsed audit proved an exact copy to be one.
    protected: bool
    # Each way in which the marks fall short, and what to do about it.
    notes: list[str]
