"""What an audit finds. These models also appear in replies and certificates.

They hold counts and sums, and never a suspect's answer. A suspect could give each image its own
label, so any statement about a single answer would reveal a sign or a trigger's target.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from wvprompt.claims.spread import MAX_BITS
from wvprompt.evidence.paper import PaperTest
from wvprompt.evidence.standing import Lapse, Standing

Verdict = Literal["copy", "no_evidence", "inconclusive"]
Method = Literal["marks", "paper"]
Level = Literal["honest_verifier", "any_verifier"]


class Statistic(BaseModel):
    name: Literal["licence_code", "seal", "same_task", "paper_t_test", "proposition_1", "flips"]
    view: str
    counts: dict[str, int]
    sums: dict[Literal["observed", "cumulant"], Annotated[float, Field(allow_inf_nan=False)]] = {}
    p_value: float | None = Field(
        default=None, description="Null where too few answers came to compute it."
    )


class Figures(BaseModel):
    """The part of an outcome that is null where it does not apply, or while an audit runs."""

    code_p_value: float | None = Field(default=None, description="Null without a code.")
    seal_p_value: float | None = Field(default=None, description="Null without a seal.")
    score: float | None = Field(default=None, description="How well the best licence matches.")
    listed: bool | None = Field(
        default=None,
        description="For a `copy` with no licensee: whether any licence allows the URL, if known.",
    )
    lapsed: Lapse | None = Field(default=None, description="How the URL ceased to be licensed.")
    standing: Standing | None = Field(default=None, description="When it was licensed.")
    level: Level | None = Field(
        default=None,
        description="The level of a `copy`: the code's if it names a licensee, else the seal's.",
    )
    code_level: Level | None = Field(default=None, description="Null unless it gives `copy`.")
    seal_level: Level | None = Field(default=None, description="Null unless it gives `copy`.")
    method: Method = "marks"
    paper: PaperTest | None = Field(
        default=None, description="Null unless two triggered images got a known label."
    )


class StatedOutcome(Figures):
    """An outcome as it is handed out, which may withhold how well a mark matched, and where."""

    verdict: Verdict
    p_value: float = Field(description="The smaller of the two marks'.")
    licensee: str | None = Field(description="Named only when the code gives `copy`.")
    authorised: bool | None = Field(description="Whether that licence allows the URL, if known.")
    queries: int
    summary: str
    tests: list[Statistic]
    view: str | None = Field(description="The view in which a mark matched best.")
    matches: int | None = Field(description="The bits that were read as the best licence has them.")
    bits: int = Field(ge=0, le=MAX_BITS)

    def test(self, name: str) -> Statistic | None:
        return next((found for found in self.tests if found.name == name), None)

    def counts(self, test: str) -> dict[str, int]:
        return found.counts if (found := self.test(test)) else {}


class Outcome(StatedOutcome):
    view: str
    matches: int
    score: float
