"""Weighs the readings of an audit, and says the result in plain words."""

from collections.abc import Collection, Sequence

from wvprompt.evidence.outcome import Outcome, Verdict
from wvprompt.evidence.reading import Reading
from wvprompt.evidence.statistics import ALPHA, flips

_SUGGESTIVE = 1e-3  # Too likely to accuse on, and too unlikely to call no evidence.
_MIN_ANSWERED = 0.95


def judge(
    readings: Sequence[Reading],
    *,
    queries: int,
    problem: str | None = None,
    complete: bool = True,
    licensed_here: Collection[str] = (),
) -> Outcome:
    """
    1. A licence code at p <= 1e-6 gives `copy`. Nothing else does.
    2. A trigger that fires, or a code that nearly decides, gives `inconclusive`.
    3. So does a suspect that left views or more than a few queries unanswered,
    4. or that does not do this task,
    5. and so does a claim that could not have recognised a copy.
    6. What remains is `no_evidence`.

    `problem` says why queries failed, and `licensed_here` whose licences list the suspect's URL.
    """
    best = max(readings, key=lambda reading: reading.matches)
    fired = next((reading for reading in readings if _fires(reading)), None)
    verdict: Verdict
    licensee, authorised = None, None
    if best.p_value <= ALPHA:  # 1
        verdict, licensee, authorised = "copy", best.closest, best.closest in licensed_here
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
        tally=best.tally,
    )


def _flips(reading: Reading) -> tuple[int, int]:
    counts = next((test.counts for test in reading.trigger if test.name == "flips"), None)
    return (counts["flips"], counts["samples"]) if counts else (0, 0)


def _fires(reading: Reading) -> bool:
    return flips(*_flips(reading)) <= _SUGGESTIVE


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
            f"The answers agree with one licence on {best.matches} of {bits} probes. That is "
            f"unusual (p = {best.p_value:.1g}), but a verdict needs {needed}.{cause}"
        )
    if not complete or any(  # 3
        reading.answered < _MIN_ANSWERED or reading.matches + reading.failed_probes >= needed
        for reading in readings
    ):
        return f"Too many queries got no label.{cause}"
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


def _copy(best: Reading, authorised: bool) -> str:
    lead = (
        f'Licensed use: this API answers like the copy licensed to "{best.closest}", and that '
        "licence lists this URL."
        if authorised
        else f'This API\'s answers derive from the copy licensed to "{best.closest}".'
    )
    view = "" if best.view == "plain" else f" (view: {best.view})"
    caveat = " This does not show who put the copy there, nor that the licensee leaked it."
    return (
        f"{lead} They agree with its code on {best.matches} of {best.code.counts['bits']} "
        f"probes{view}. For an API that owes nothing to a licensed copy, the chance of that is at "
        f"most {best.p_value:.1e}.{'' if authorised else caveat}"
    )


def _no_evidence(best: Reading) -> str:
    counts = best.code.counts
    finding = (
        f"the closest licence agrees on {best.matches} of {counts['bits']} probes, where a verdict "
        f"needs {counts['needed']}"
        if best.closest is not None
        else "it does not react to the trigger, and no licence exists to look for"
    )
    return (
        f"No evidence of a copy. The API does this task, but {finding}. This does not prove that "
        "it is independent: a copy that was changed enough loses its marks."
    )
