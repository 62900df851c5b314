"""Turns the results of an audit's tests into a verdict, and says it in plain words."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from wvprompt.evidence import bounds, levels
from wvprompt.evidence.background import Background
from wvprompt.evidence.bounds import SUGGESTIVE, stands_out
from wvprompt.evidence.outcome import Outcome, StatedOutcome, Statistic, Verdict
from wvprompt.evidence.reading import MarkResult
from wvprompt.evidence.standing import Standing
from wvprompt.evidence.statistics import ALPHA, flips, rounded_up

_MIN_ANSWERED = 0.95
_CAVEATS = {  # By whether the named licence lists the URL.
    True: "",
    False: " This does not show who put the copy there, nor that the licensee leaked it.",
    None: " It may be licensed use: whether that licence allows this URL is not known. Do not act "
    "on this audit.",
}
_WITHOUT_LICENSEE = {  # By whether any licence lists the URL.
    True: "It may well be licensed use, because a licence lists this URL.",
    False: "No licence that this verifier holds for it allows this URL, but it may be the owner's "
    "own, or licensed elsewhere.",
    None: "It may be licensed use: whether a licence lists this API is not known.",
}
_AT_LEVEL = " at p <= 2^-100."
_SIZES = ("bits", "needed", "licence_cap", "views", "triggers", "classes")
_NOT_SECRET = (*_SIZES, "ordinal", "audit_ordinal")  # The counts that say nothing of a draw.


@dataclass
class Results:
    """The results of all the tests that an audit has made so far."""

    codes: list[MarkResult] = field(default_factory=list)
    seals: list[MarkResult] = field(default_factory=list)
    backgrounds: list[Background] = field(default_factory=list)
    sent: int = 0
    answered: int = 0
    worst_share: float = 1  # The lowest share answered, of any kind of query in any view.
    complete: bool = False


def _best(results: list[MarkResult]) -> MarkResult:
    return min(results, key=lambda result: result.rank)


def judge(
    found: Results,
    queries: int,
    problem: str | None,
    licensed_here: Mapping[str, bool | None],
    listed: bool | None,
) -> Outcome:
    """Decide the verdict, by the first of these rules that applies.

    1. A licence code at p <= 1e-6 gives `copy`, and its licensee.
    2. A seal at p <= 1e-6 gives `copy` with no licensee. Nothing else gives `copy`.
    3. A trigger that fires, or a mark that stands out from chance, gives `inconclusive`.
    4. So does a suspect that left views or more than a few queries unanswered,
    5. or that does not do this task,
    6. and so does a claim that could not have recognised a copy.
    7. What remains is `no_evidence`.

    `problem` says why queries failed. `licensed_here` says whether each licensee's licence lists
    the suspect's URL, and `listed` whether any licence does, with None where that is not known.
    """
    code, seal = _best(found.codes), _best(found.seals) if found.seals else None
    marks = [code, seal] if seal else [code]
    fired = next((each for each in found.backgrounds if _fires(each)), None)
    verdict: Verdict
    licensee, authorised = None, None
    if code.closest is not None and code.p_value <= ALPHA:  # 1
        verdict, licensee, authorised = "copy", code.closest, licensed_here.get(code.closest, False)
        summary = _copy_by_code(code, seal, authorised, has_url=licensee in licensed_here)
    elif seal and seal.p_value <= ALPHA:  # 2
        verdict, summary = "copy", _copy_by_seal(seal, listed)
    elif doubt := _near_miss(code, seal, fired) or _missing_answers(found):  # 3, 4
        cause = f" The cause: {problem}." if problem else ""
        verdict, summary = "inconclusive", f"This audit cannot decide. {doubt}{cause}"
    elif doubt := _could_not_test(found, code, seal):  # 5, 6
        verdict, summary = "inconclusive", f"This audit cannot decide. {doubt}"
    else:  # 7
        verdict, summary = "no_evidence", _no_evidence(code, seal)

    code_level = levels.level_of(code.test)
    seal_level = levels.level_of(seal.test) if seal else None
    if verdict == "copy":
        summary = f"{summary} {levels.in_words(code_level, seal_level)}"

    shown = fired or found.backgrounds[0]
    if licensee is not None:
        shown = next((b for b in found.backgrounds if b.task.view == code.test.view), shown)
    task = max(found.backgrounds, key=lambda each: each.task.counts["right"]).task
    bits = code.test.counts["bits"]
    by_seal = seal and licensee is None and (stands_out(seal.test) or code.closest is None)
    return Outcome(
        verdict=verdict,
        p_value=min(mark.p_value for mark in marks),
        licensee=licensee,
        authorised=authorised,
        queries=queries,
        summary=summary,
        tests=[*(mark.test for mark in marks), *shown.trigger, task],
        view=marks[-1].test.view if by_seal else code.test.view,
        matches=code.matches,
        bits=bits,
        code_p_value=code.p_value if bits else None,
        seal_p_value=seal.p_value if seal else None,
        score=code.score,
        listed=listed if verdict == "copy" and licensee is None else None,
        level=code_level or seal_level,
        code_level=code_level,
        seal_level=seal_level,
        paper=shown.paper,
    )


def with_standing(outcome: Outcome, standing: Standing) -> Outcome:
    """Add the URL's licensed periods to a `copy`, so that it accuses nobody for those times."""
    if outcome.verdict != "copy" or standing == Standing(periods=[]):
        return outcome
    has_lapsed = standing.periods and False in (outcome.authorised, outcome.listed)
    stated = {
        "standing": standing,
        "lapsed": standing.periods[-1].ended if has_lapsed else None,
        "summary": " ".join([outcome.summary, *standing.in_words()]),
    }
    return outcome.model_copy(update=stated)


def for_grantee(outcome: Outcome) -> StatedOutcome:
    """Withhold every figure that depends on a mark's draw, unless the mark stands out from chance.

    A grantee who repeatedly audits an API of their own could otherwise solve for the draw.
    """
    stated, shown_views = outcome.model_dump(), []
    for place, test in enumerate(outcome.tests):
        if test.name not in ("licence_code", "seal"):
            continue
        if stands_out(test):
            shown_views.append(test.view)
            continue
        fixed = {name: n for name, n in test.counts.items() if name in _NOT_SECRET}
        stated["tests"][place] = Statistic(name=test.name, view="all", counts=fixed, p_value=1)
        if test.name == "seal":
            stated["seal_p_value"] = 1
        else:
            stated |= {"matches": None, "score": None, "code_p_value": 1 if outcome.bits else None}
    if not shown_views:
        stated["view"] = None
    stated["p_value"] = min(stated["code_p_value"] or 1, stated["seal_p_value"] or 1)
    return StatedOutcome.model_validate(stated)


def _flips(background: Background) -> tuple[int, int]:
    counts = next((test.counts for test in background.trigger if test.name == "flips"), None)
    return (counts["flips"], counts["samples"]) if counts else (0, 0)


def _fires(background: Background) -> bool:
    return any(
        test.name == "flips" and test.p_value is not None and test.p_value <= SUGGESTIVE
        for test in background.trigger
    )


def _code_matched(code: MarkResult) -> str:
    answered, bits = code.test.counts["answered"], code.test.counts["bits"]
    if "misses" in code.test.counts:  # Trained probes, of which an audit may send only some.
        return f"{code.matches} of the {code.test.counts['probes']} probes that were read"
    if code.test.sums:
        return f"{code.matches} of {bits} bits, read from {answered:,} answers"
    if answered == bits:
        return f"{code.matches} of {bits} probes"
    return f"{code.matches} of the {answered} probes that got a label (the code has {bits})"


def _seal_matched(seal: MarkResult) -> str:
    if probes := seal.test.counts.get("probes"):
        return f"{seal.matches} of {probes} of the seal's probes get the class that was drawn"
    triggers = seal.test.counts["triggers"]
    return f"{seal.matches} of the seal's {triggers} triggers lead to their targets"


def _in_view(result: MarkResult) -> str:
    return "" if result.test.view == "plain" else f" (view: {result.test.view})"


def _unwitnessed(seal: MarkResult) -> str:
    if "ordinal" in seal.test.counts:
        return ""
    return " This verifier did not draw the seal, so the chance is multiplied by 2^80."


def _unusual(result: MarkResult) -> str:
    return (
        f"That is unusual, but with every try that the owner had, p = {rounded_up(result.p_value)}"
        f", and a verdict needs {rounded_up(ALPHA)}."
    )


def _near_miss(code: MarkResult, seal: MarkResult | None, fired: Background | None) -> str | None:
    if seal and stands_out(seal.test):
        return f"In the answers, {_seal_matched(seal)}. {_unusual(seal)}{_unwitnessed(seal)}"
    if fired:
        moved, samples = _flips(fired)
        return (
            f"The API reacts to the owner's trigger ({moved} of {samples} images changed to its "
            "target), but no licence code was read. A trigger alone is no proof, because an owner "
            "can search for one that an innocent API reacts to."
        )
    if stands_out(code.test):
        return f"The answers agree with one licence on {_code_matched(code)}. {_unusual(code)}"
    return None


def _missing_answers(found: Results) -> str | None:
    sent, answered = found.sent, found.answered
    if not found.complete:
        if not answered:
            return "It stopped before any query got a label."
        return (
            f"It stopped early, with labels for {answered:,} of the {sent:,} images that it sent."
        )
    optimised = [(code.matches, code.test.counts) for code in found.codes]
    if found.worst_share < _MIN_ANSWERED or any(
        "needed" in counts and matches + counts["bits"] - counts["answered"] >= counts["needed"]
        for matches, counts in optimised
    ):
        return f"Too many queries got no label: {sent - answered:,} of {sent:,}."
    return None


def _could_not_test(found: Results, code: MarkResult, seal: MarkResult | None) -> str | None:
    if not any(background.does_task for background in found.backgrounds):
        return (
            "The API's labels for ordinary images do not follow this task's classes, so it may "
            "serve another task, or the label may be elsewhere in its reply."
        )
    if seal and any(_could_decide(result.test) for result in found.seals):
        return None
    counts = code.test.counts
    is_recheck = "ordinal" not in counts
    if code.closest is not None or (counts["bits"] and "views" in counts):
        if not any(_could_decide(result.test) for result in found.codes):
            why = _AT_LEVEL if is_recheck else ", given this owner's number of claims and audits."
            return (
                f"The code's {counts['bits']} bits are too few to recognise even an exact copy{why}"
            )
    elif seal:
        why = _AT_LEVEL if is_recheck else f".{_unwitnessed(seal)}"
        return f"The seal is too small to recognise even an exact copy{why}"
    _, samples = _flips(found.backgrounds[0])
    if code.closest is None and flips(samples, samples) > SUGGESTIVE:
        return "The claim has no licence to look for, and too few triggered samples to test."
    return None


def _could_decide(test: Statistic) -> bool:
    return bounds.least_chance(test) * bounds.tries(test) <= ALPHA


def _copy_by_code(
    code: MarkResult, seal: MarkResult | None, authorised: bool | None, *, has_url: bool
) -> str:
    lead = (
        f'Licensed use: this API answers like the copy licensed to "{code.closest}", and that '
        "licence lists this URL."
        if authorised
        else f'This API\'s answers derive from the copy licensed to "{code.closest}".'
    )
    if authorised is False and has_url:
        lead += " This is unlicensed use: that licence does not allow this URL."
    also = ""
    if seal and seal.p_value <= ALPHA:
        also = f" It also carries the owner's seal, at p = {rounded_up(seal.p_value)}."
    return (
        f"{lead} They agree with its code on {_code_matched(code)}{_in_view(code)}. For an API "
        "that owes nothing to a licensed copy, the chance of that is at most "
        f"{rounded_up(code.p_value)}.{also}{_CAVEATS[authorised]}"
    )


def _copy_by_seal(seal: MarkResult, listed: bool | None) -> str:
    return (
        f"This API's answers derive from the owner's prompt: {_seal_matched(seal)}"
        f"{_in_view(seal)}. For an API that owes nothing to it, the chance of that is at most "
        f"{rounded_up(seal.p_value)}.{_unwitnessed(seal)} No licence code was read, so this does "
        f"not show whose copy it is. {_WITHOUT_LICENSEE[listed]}"
    )


def _no_evidence(code: MarkResult, seal: MarkResult | None) -> str:
    counts = code.test.counts
    if code.closest is None:
        finding = "no licence exists to look for"
    elif "needed" in counts:
        finding = (
            f"no licence agrees with it on the {counts['needed']} of {counts['bits']} probes that "
            "a verdict needs"
        )
    else:
        finding = "no licence agrees with it beyond chance"
    if seal:
        finding = f"it does not carry the seal, and {finding}"
    elif code.closest is None:
        finding = f"it does not react to the trigger, and {finding}"
    return (
        f"No evidence of a copy. The API does this task, but {finding}. This does not prove that "
        "it is independent: a copy that was changed enough loses its marks."
    )
