"""What a job measured of its own prompt, on images that training never saw."""

import math
import statistics
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

MARGIN = 4  # Standard deviations. About one copy in 30,000 falls so far below the mean.
_ALPHA = 1e-6  # The threshold of a verdict in both earlier releases.
WORST_IMAGES, THUMBNAIL_SIDE = 12, 112
MOST_IN_A_MATRIX = 20  # With more classes, people are shown a list of the commonest confusions.

Counts = Mapping[str, Mapping[str, int]]


def commonest_confusions(counts: Counts) -> list[tuple[str, str, int]]:
    """The commonest mistakes, each as the true label, the wrong answer and the count."""
    cells = [(label, *cell) for label, row in counts.items() for cell in row.items()]
    wrong = [(label, answer, count) for label, answer, count in cells if label != answer]
    return sorted(wrong, key=lambda cell: -cell[2])[:MOST_IN_A_MATRIX]


def margin(matches: Sequence[int], bits: int, needed: int) -> float:
    """How many standard deviations the copies' mean lies above what a verdict needs.

    A few copies can agree by luck, so the deviation is at least that of independent probes.
    """
    share = (sum(matches) + 1) / (len(matches) * bits + 2)
    seen = statistics.stdev(matches) if len(matches) > 1 else 0
    return (statistics.fmean(matches) - needed) / max(seen, math.sqrt(bits * share * (1 - share)))


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class CodeReport(_Frozen):
    kind: Literal["trained", "optimised", "spread"] = "optimised"
    bits: int = Field(ge=0, le=1024)
    probes: int | None = Field(default=None, description="How many the claim holds.")
    strength: float
    # Points of DAcc lost, over a few rehearsal copies.
    cost_mean: float
    cost_worst: float
    # The worst of the rehearsed audits, each of an exact copy.
    matches: int = Field(ge=0)
    p_value: float
    score: float | None = Field(default=None, description="Standard deviations above chance.")
    verdict: str
    queries: int
    copies: int = Field(default=1, description="How many were rehearsed.")
    needed: int | None = Field(default=None, description="The matches that a verdict takes.")
    margin: float | None = Field(
        default=None, description="Standard deviations from the copies' mean down to a verdict."
    )
    new_head_p_value: float | None = Field(
        default=None, description="The p-value of a rehearsal copy whose mapping was fitted again."
    )


class SealReport(_Frozen):
    bits: int = Field(default=0, description="The length of a seal that is trained into each copy.")
    triggers: int = Field(
        default=0, description="How many triggers a seal of release 0.2 has. It has no bits."
    )
    witnessed: bool = Field(description="Whether a verifier draws it, as it does any with bits.")
    share: float = Field(description="The share of its images that get the class that was drawn.")
    p_value: float = Field(description="The p-value of a rehearsed audit of an exact copy.")


class CopyCheck(_Frozen):
    """The results of checking one trained copy before it was handed over."""

    version: Literal[1] = 1
    p_value: float = Field(
        description="The p-value of an audit of the copy, counted as an account's first."
    )
    queries: int
    dacc: float
    cost: float = Field(description="Points of DAcc lost against the unmarked prompt.")
    images: int = Field(description="The test images that it was measured on.")
    labelled: bool = Field(
        default=True, description="The same as `labelled` in the prompt's report."
    )


class Mistake(_Frozen):
    image: str = Field(description="Its path in the dataset.")
    label: str
    answer: str
    score: float = Field(description="The probability that the prompt gave its wrong answer.")


class Comparison(_Frozen):
    """Compares an unmarked version with the one before, on the classes that both have."""

    images: int
    old_dacc: float
    new_dacc: float


class Report(BaseModel):
    """A job's measurements. `dacc`, `per_class` and `wsr` are shares in 0..1, for a marked copy."""

    model_config = ConfigDict(extra="forbid")

    dacc: float
    uncoded_dacc: float
    per_class: dict[str, float]
    images: int
    labelled: bool = Field(
        default=True, description="If not, each accuracy is agreement with the unmarked model."
    )
    confusion_counts: dict[str, dict[str, int]] = Field(
        default={}, description="For each label, how often one copy gave each answer. No zeros."
    )
    worst: list[Mistake] = Field(default=[], description="That copy's surest wrong answers.")
    previous: Comparison | None = Field(
        default=None, description="How a new version compares with the one before."
    )
    wsr: float | None
    code: CodeReport | None
    seal: SealReport | None = None
    linear_probe: float | None = Field(default=None, description="A head's DAcc with no prompt.")
    description: str | None = Field(default=None, description="Its form, backbone and canvas.")
    augmentation: str | None = None
    # Whether audits named every rehearsal copy with enough margin, and one with a new head too.
    protected: bool
    # Each way in which the marks fall short, and what to do about it.
    notes: list[str]

    @model_validator(mode="after")
    def _judge_again(self) -> Self:
        """Apply today's standard, as earlier releases called some weak prompts protected."""
        code, is_sealed = self.code, self.seal and self.seal.p_value <= _ALPHA
        if not (self.protected and code):
            return self
        if code.margin is None and _margin_of_one(code) < MARGIN:  # Version 1 had no margin.
            why = (
                f"one rehearsed copy matched {code.matches} of {code.bits} probes, so narrowly "
                "that other copies may be missed. Embed a new code."
            )
        elif code.kind == "spread" and not is_sealed:  # A spread code lies in the head.
            why = (
                "a pirate who fits a new head would clear this prompt's marks. Give it new ones "
                "with `train --from`, and reissue its licences."
            )
        else:
            return self
        self.protected, self.notes = False, [f"Not protected: {why}", *self.notes]
        return self


def _margin_of_one(code: CodeReport) -> float:
    """Work out the margin of an old report, which stored none.

    Its p-value is a multiple of a binomial tail, which tells how many matches a verdict needed.
    """
    tails = [*accumulate(math.comb(code.bits, misses) for misses in range(code.bits + 1))]
    own = tails[max(0, code.bits - code.matches)]
    needed = code.bits + 1 - sum(code.p_value * tail / own <= _ALPHA for tail in tails)
    return margin([code.matches], code.bits, needed)
