"""Weighs the readings of an audit, and says the result in plain words."""

from collections.abc import Mapping, Sequence

from wvprompt.evidence.outcome import Outcome, StatedOutcome, Statistic, Verdict
from wvprompt.evidence.reading import Reading
from wvprompt.evidence.statistics import ALPHA, flips, rounded_up

_SUGGESTIVE = 1e-3  # Too likely to accuse on, and too unlikely to call no evidence.
_MIN_ANSWERED = 0.95
_CAVEATS = {  # By whether the licence lists the URL.
    True: "",
    False: " This does not show who put the copy there, nor that the licensee leaked it.",
    None: " It may be licensed use: the verifier was restored from a backup, and the claim's owner "
    "has not yet handed back that licence's URLs. Do not act on this audit. Repeat it afterwards.",
}


def judge(
    readings: Sequence[Reading],
    *,
    queries: int,
    problem: str | None = None,
    complete: bool = True,
    licensed_here: Mapping[str, bool | None],
) -> Outcome:
    """
    1. A licence code at p <= 1e-6 gives `copy`. Nothing else does.
    2. A trigger that fires, or a code that nearly decides, gives `inconclusive`.
    3. So does a suspect that left views or more than a few queries unanswered,
    4. or that does not do this task,
    5. and so does a claim that could not have recognised a copy.
    6. What remains is `no_evidence`.

    `problem` says why queries failed. `licensed_here` says of a licensee whether its licence lists
    the suspect's URL, with None where that is not known.
    """
    best = max(readings, key=lambda reading: reading.matches)
    fired = next((reading for reading in readings if _fires(reading)), None)
    verdict: Verdict
    licensee, authorised = None, None
    if best.closest is not None and best.p_value <= ALPHA:  # 1
        verdict, licensee, authorised = "copy", best.closest, licensed_here.get(best.closest, False)
        summary = _copy(best, authorised)
    elif doubt := _doubt(readings, best, fired, problem, complete):
        verdict, summary = "inconclusive", f"This audit cannot decide. {doubt}"
    else:  # 6
        verdict, summary = "no_evidence", _no_evidence(best)
    shown = best if verdict == "copy" else fired or readings[0]
    task = max(readings, key=lambda reading: reading.task.counts["right"]).task
    return Outcome(
        verdict=verdict,
        p_value=best.p_value,
        licensee=licensee,
        authorised=authorised,
        queries=queries,
        summary=summary,
        tests=[best.code, *shown.trigger, task],
        view=best.view,
        matches=best.matches,
        bits=best.code.counts["bits"],
    )


def for_grantee(outcome: Outcome) -> StatedOutcome:
    """Withholds whatever depends on the signs, unless the match stands out from chance.

    Whoever can repeat an audit on answers of their own could solve the counts for a code.
    """
    if outcome.p_value <= _SUGGESTIVE:
        return outcome
    code, *others = outcome.tests
    fixed = {name: code.counts[name] for name in ("bits", "needed", "licence_cap", "views")}
    tests = [Statistic(name=code.name, view="all", counts=fixed, p_value=1), *others]
    withheld = {"p_value": 1, "matches": None, "view": None, "tests": tests}
    return StatedOutcome.model_validate(outcome.model_dump() | withheld)


def _flips(reading: Reading) -> tuple[int, int]:
    counts = next((test.counts for test in reading.trigger if test.name == "flips"), None)
    return (counts["flips"], counts["samples"]) if counts else (0, 0)


def _fires(reading: Reading) -> bool:
    return any(
        test.name == "flips" and test.p_value is not None and test.p_value <= _SUGGESTIVE
        for test in reading.trigger
    )


def _matched(best: Reading) -> str:
    answered, bits = best.code.counts["answered"], best.code.counts["bits"]
    if answered == bits:
        return f"{best.matches} of {bits} probes"
    return f"{best.matches} of the {answered} probes that got a label (the code has {bits})"


def _doubt(
    readings: Sequence[Reading],
    best: Reading,
    fired: Reading | None,
    problem: str | None,
    complete: bool,
) -> str | None:
    bits, needed = best.code.counts["bits"], best.code.counts["needed"]
    cause = f" The cause: {problem}." if problem else ""
    if fired:  # 2
        moved, samples = _flips(fired)
        return (
            f"The API reacts to the owner's trigger ({moved} of {samples} images changed to its "
            "target), but no licence code was read. A trigger alone is no proof, because an owner "
            f"can search for one that an innocent API reacts to.{cause}"
        )
    if best.p_value <= _SUGGESTIVE:
        return (
            f"The answers agree with one licence on {_matched(best)}. That is unusual "
            f"(p = {rounded_up(best.p_value)}), but a verdict needs {needed}.{cause}"
        )
    if not complete or any(  # 3
        reading.worst_share < _MIN_ANSWERED
        or reading.matches + bits - reading.code.counts["answered"] >= needed
        for reading in readings
    ):
        return f"{_shortfall(readings, complete)}{cause}"
    if not any(reading.does_task for reading in readings):  # 4
        return (
            "The API's labels for ordinary images do not follow this task's classes, so it may "
            "serve another task, or the label may be elsewhere in its reply."
        )
    if bits and needed > bits:  # 5
        return f"The claim's {bits} probes are too few to recognise even an exact copy."
    _, samples = _flips(best)
    if best.closest is None and flips(samples, samples) > _SUGGESTIVE:
        return "The claim has no licence to look for, and too few triggered samples to test."
    return None


def _shortfall(readings: Sequence[Reading], complete: bool) -> str:
    sent, answered = sum(r.sent for r in readings), sum(r.answered for r in readings)
    if complete and not readings[-1].unsent:
        return f"Too many queries got no label: {sent - answered:,} of {sent:,}."
    if not answered:
        return "It stopped before any query got a label."
    return f"It stopped early, with labels for {answered:,} of the {sent:,} images that it sent."


def _copy(best: Reading, authorised: bool | None) -> str:
    lead = (
        f'Licensed use: this API answers like the copy licensed to "{best.closest}", and that '
        "licence lists this URL."
        if authorised
        else f'This API\'s answers derive from the copy licensed to "{best.closest}".'
    )
    view = "" if best.view == "plain" else f" (view: {best.view})"
    return (
        f"{lead} They agree with its code on {_matched(best)}{view}. For an API that owes nothing "
        f"to a licensed copy, the chance of that is at most {rounded_up(best.p_value)}."
        f"{_CAVEATS[authorised]}"
    )


def _no_evidence(best: Reading) -> str:
    counts = best.code.counts
    finding = (
        f"no licence agrees with it on the {counts['needed']} of {counts['bits']} probes that a "
        "verdict needs"
        if best.closest is not None
        else "it does not react to the trigger, and no licence exists to look for"
    )
    return (
        f"No evidence of a copy. The API does this task, but {finding}. This does not prove that "
        "it is independent: a copy that was changed enough loses its marks."
    )
