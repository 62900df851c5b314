"""Repeats an audit on the live API from a disclosure, with no verifier and no trust in the owner.

The owner may have tried 2^80 claims, names and nonces, so only p <= 2^-100 gives `copy`. The owner
chooses nothing else: the expert picks the URL and request, and the probes' order is drawn here.
"""

import secrets
import time
from datetime import UTC, datetime
from pathlib import Path

from pydantic import AwareDatetime, BaseModel, Field

from wvprompt.audit import asking
from wvprompt.audit.journal import Journal, Wait
from wvprompt.audit.rounds import Rounds, default_budget
from wvprompt.audit.sender import Sender
from wvprompt.audit.suspect import Suspect
from wvprompt.audit.transport import direct_client
from wvprompt.claims.plan import Plan
from wvprompt.claims.probe_sets import count_blocks
from wvprompt.evidence import bounds, levels, transcript
from wvprompt.evidence.bounds import DrawFacts
from wvprompt.evidence.disclosure import Disclosure
from wvprompt.evidence.outcome import Level, Outcome, Statistic, Verdict
from wvprompt.evidence.request import RequestForm
from wvprompt.evidence.statistics import rounded_up
from wvprompt.evidence.transcript import TranscriptFacts
from wvprompt.progress import Progress, Update, silent

_SAMPLES = 100
_SOUND = "That is beyond 2^-100, so it holds whoever made the draw."
_UNKNOWN = "It does not show who put the copy there, nor whether that is licensed use."


class Conclusion(BaseModel):
    """A recheck's verdict. Its p-values are for the one disclosed draw, and allow for all cells."""

    verdict: Verdict
    p_value: float = Field(
        description="For a `copy`, the p-value of the mark that gave the verdict."
    )
    licensee: str | None = Field(description="Named only if the code is derived, and at 2^-100.")
    level: Level | None = Field(description="`any_verifier` for a `copy`, and otherwise null.")
    code_p_value: float | None
    seal_p_value: float | None
    summary: str
    queries: int
    tests: list[Statistic]


class Recheck(Conclusion):
    id: str
    claim_sha256: str
    suspect: RequestForm
    started_at: AwareDatetime
    finished_at: AwareDatetime
    transcript: TranscriptFacts
    written: bytes = Field(repr=False, exclude=True)  # The transcript's file.


class _JournalWithProgress(Journal):
    def __init__(self, budget: int, progress: Progress) -> None:
        super().__init__(budget)
        self._progress = progress

    def spend(self) -> None:
        super().spend()
        self._progress(Update("recheck", self.requests, self.budget))

    def sleep(self, wait: Wait) -> None:
        if wait.until > time.time() + 1:
            self._progress(Update(f"waiting: {wait.reason}", self.requests, self.budget))
        super().sleep(wait)


def recheck(
    disclosure: Disclosure,
    suspect: Suspect,
    *,
    budget: int | None = None,
    rate: float = 100,
    deadline: float = 3600,
    roots: Path | None = None,
    progress: Progress = silent,
) -> Recheck:
    """Run a recheck. `deadline` is in seconds from now, and `roots` is a PEM file of extra CAs."""
    claim, started_at = disclosure.claim, datetime.now(UTC)
    # A recheck needs a smaller p-value than an audit, and may need every probe.
    budget = budget or default_budget(claim) + (len(claim.spread.pngs) if claim.spread else 0)
    rounds = rounds_for(disclosure, Plan(claim, _SAMPLES, secrets.randbits(63)), budget)
    journal = _JournalWithProgress(budget, progress)
    with direct_client(roots) as http:
        sender = Sender(http, suspect, journal, rate=rate, deadline=time.time() + deadline)
        list(asking.ask(rounds, sender))
    conclusion = weigh(disclosure, rounds.outcome(journal.requests), rounds.problem)
    name = f"recheck-{secrets.token_hex(12)}"
    written = transcript.write(claim, name, journal.sent)
    return Recheck(
        **dict(conclusion),
        id=name,
        claim_sha256=claim.digest(),
        suspect=suspect.form(),
        started_at=started_at,
        finished_at=datetime.now(UTC),
        transcript=TranscriptFacts.of(written),
        written=written,
    )


def rounds_for(disclosure: Disclosure, plan: Plan, budget: int) -> Rounds:
    """Set up a recheck's rounds, which stop once the disclosed draw reaches p <= 2^-100.

    No verifier counted the owner's attempts, so `Rounds` multiplies each p-value by 2^80. The
    threshold `until` needs the same factor.
    """
    # A spread code starts in the lower-margin half of its blocks, which gives the most evidence.
    blocks = max(1, count_blocks(plan.claim) // (2 if plan.claim.spread else 1))
    draws = DrawFacts(None, None, derived=disclosure.derived(), seal_signs=disclosure.seal_signs())
    until, start = levels.ANY_VERIFIER_P * bounds.FORGING_TRIES, secrets.randbelow(blocks)
    return Rounds(plan, disclosure.licences(), draws=draws, budget=budget, until=until, start=start)


def weigh(disclosure: Disclosure, outcome: Outcome, problem: str | None = None) -> Conclusion:
    """Judge an outcome without trusting the draw. A match weaker than 2^-100 is `inconclusive`."""
    tests = [
        test.model_copy(update={"p_value": bounds.p_of_one_nonce(test)})
        if test.name in ("licence_code", "seal")
        else test
        for test in outcome.tests
    ]
    name = disclosure.licence.licensee if disclosure.licence else None
    code, seal = outcome.test("licence_code") if name else None, outcome.test("seal")
    code_p, seal_p = (bounds.p_of_one_nonce(test) if test else None for test in (code, seal))
    marks = {f'the code licensed to "{name}"': code, "the owner's seal": seal}
    said = [
        _in_words(mark, test) for mark, test in marks.items() if test and bounds.stands_out(test)
    ]

    verdict, licensee, p_value = outcome.verdict, None, min(code_p or 1, seal_p or 1)
    if outcome.code_level == "any_verifier":
        licensee, p_value = name, code_p or 1
        said = [f'This API\'s answers derive from the copy licensed to "{name}".', *said, _UNKNOWN]
    elif outcome.seal_level == "any_verifier":
        lead = "This API's answers derive from the owner's prompt. No licensee is named."
        p_value, said = seal_p or 1, [lead, *said, _UNKNOWN]
    elif said:
        verdict, said = "inconclusive", ["This recheck cannot decide.", *said]
        said += [f"What cut it short: {problem}."] if problem else []
    elif verdict == "no_evidence":
        sought = " or ".join(mark for mark, test in marks.items() if test)
        said = [
            f"No evidence of a copy. The API does this task, but does not agree with {sought}. "
            "This does not prove that it is independent: a copy that was changed enough loses its "
            "marks, and no other licence was tested."
        ]
    return Conclusion(
        verdict=verdict,
        p_value=p_value,
        licensee=licensee,
        level="any_verifier" if verdict == "copy" else None,
        code_p_value=code_p,
        seal_p_value=seal_p,
        summary=" ".join(said) or outcome.summary,
        queries=outcome.queries,
        tests=tests,
    )


def _in_words(mark: str, test: Statistic) -> str:
    """Describe one mark's result, and whom a reader must trust to believe it."""
    if not levels.is_derived(test):
        rests = (
            "That licence has no nonce, so this rests on the owner's word that its signs were "
            "drawn at random. Signs that were picked to fit this API would give the same."
        )
    elif levels.level_of(test) == "any_verifier":
        rests = _SOUND
    else:
        rests = (
            "That is short of 2^-100, so it rests on an honest verifier having made the draw, and "
            "does not allow for the owner's other licences and tries."
        )
    return (
        f"The answers agree with {mark} at p = {rounded_up(bounds.p_of_one_nonce(test))}. {rests}"
    )
