"""The WVPrompt paper's own verdict. It is shown beside ours, and ours never depends on it."""

import math
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, Field

from wvprompt.evidence.statistics import PAPER_THRESHOLD, paired_t, paper_t_test, rounded_up


class PaperTest(BaseModel):
    """A paired t-test of the owner's and the suspect's class numbers for triggered images."""

    t: float | None = Field(description="Null if it is infinite: every pair differs by as much.")
    df: int
    p_value: float = Field(description="Two-tailed. Here a large one means alike.")
    threshold: float
    verdict: Literal["pirated", "independent"] = Field(
        description="`pirated` if p is over the threshold. It has no bound, and is no evidence."
    )
    summary: str


def paper_test(owner: Sequence[int], suspect: Sequence[int]) -> PaperTest | None:
    """Run the paper's t-test. Returns None with fewer than two pairs."""
    if (p_value := paper_t_test(owner, suspect)) is None:
        return None
    differences = [ours - theirs for ours, theirs in zip(owner, suspect, strict=True)]
    t, df, is_alike = paired_t(differences), len(differences) - 1, p_value > PAPER_THRESHOLD
    summary = (
        f"Of {df + 1:,} images with the owner's trigger that got a known label, "
        f"{differences.count(0):,} got the same as from the owner's prompt: t = {t:.3g}, "
        f"df = {df}, p = {rounded_up(p_value)}. The paper reads a large p, over "
        f"{PAPER_THRESHOLD:g}, as pirated, and a small one as independent. Its test knows nothing "
        "of licences, and can be wrong either way, so it accuses and clears nobody."
    )
    return PaperTest(
        t=t if math.isfinite(t) else None,
        df=df,
        p_value=p_value,
        threshold=PAPER_THRESHOLD,
        verdict="pirated" if is_alike else "independent",
        summary=summary,
    )
