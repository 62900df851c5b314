"""Audits a copy on the owner's machine, to see that a leak of it would be traced."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wvprompt.audit.local import Classify, audit_function
from wvprompt.claims.claim import Claim
from wvprompt.claims.draws import draw_signs
from wvprompt.evidence.outcome import Outcome
from wvprompt.evidence.statistics import ALPHA, score_needed
from wvprompt.formats.code import Code
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.formats.report import margin


class Rehearsal(NamedTuple):
    """A copy whose signs were drawn here, and by no verifier."""

    file: PromptFile
    signs: list[int]


def rehearsals(prompt: PromptFile, code: Code, count: int) -> list[Rehearsal]:
    draws = [draw_signs(code.bits) for _ in range(count)]
    return [Rehearsal(code.copy(prompt, signs), signs) for signs in draws]


def audit_copy(
    claim: Claim, signs: Sequence[int], classify: Classify, until: float = ALPHA
) -> Outcome:
    """Audit with a budget for the plain view only, which must be enough for an exact copy."""
    budget = len(claim.asked_clean) + claim.bits
    return audit_function(claim, {"copy": signs}, classify, m=0, max_queries=budget, until=until)


def margin_of(outcomes: Sequence[Outcome], claim: Claim) -> float:
    """How many standard deviations these copies lie above what a verdict needs."""
    if claim.trained:  # A score is in standard deviations already.
        return float(np.mean([each.score for each in outcomes])) - score_needed(claim)
    needed = outcomes[0].counts("licence_code")["needed"]
    return margin([each.matches for each in outcomes], claim.bits, needed)
