"""Scores a suspect's answers to one view of the queries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wvprompt.claims.plan import Plan, Query
from wvprompt.evidence import statistics
from wvprompt.evidence.correspondence import Correspondence
from wvprompt.evidence.outcome import Statistic, Tally

Licences = Mapping[str, Sequence[int]]  # Each licensee's signs.

_MIN_SKILL, _MAX_TASK_P = 0.2, 1e-4


@dataclass(frozen=True)
class Reading:
    view: str
    closest: str | None
    matches: int
    p_value: float
    does_task: bool
    answered: float  # The share answered of the kind of query that fared worst.
    failed_probes: int
    code: Statistic
    task: Statistic
    trigger: list[Statistic]
    tally: Tally


def read(
    plan: Plan, view: str, labels: Mapping[Query, str], licences: Licences, views: int
) -> Reading:
    """`views` is how many the audit may send, however many it has sent."""
    claim, bits = plan.claim, len(plan.claim.probes)
    clean = [(image.label, labels.get(Query("clean", i))) for i, image in enumerate(claim.clean)]
    meaning = Correspondence(claim.classes, clean)
    right, skill, task_p = meaning.agreement()

    answers = [labels.get(Query("probe", j)) for j in range(bits)]
    # A probe that failed, was not sent or got a third class reads 0, which no sign equals.
    heard = [
        {probe.plus: 1, probe.minus: -1, None: 0}.get(meaning.class_of(answer), 0)
        for probe, answer in zip(claim.probes, answers, strict=True)
    ]
    closest, matches = _closest(heard, licences)
    expected: list[int | None] = [None] * bits
    if closest is not None:
        signed = zip(claim.probes, licences[closest], strict=True)
        expected = [probe.plus if sign > 0 else probe.minus for probe, sign in signed]
    p_value = statistics.code_p_value(matches, bits, claim.licence_cap, views)

    counts = {
        "matches": matches,
        "bits": bits,
        "answered": bits - answers.count(None),
        "needed": statistics.matches_needed(bits, claim.licence_cap, views),
        "licence_cap": claim.licence_cap,
        "views": views,
    }
    kinds = {query.kind for query in plan.queries}
    return Reading(
        view=view,
        closest=closest,
        matches=matches,
        p_value=p_value,
        does_task=skill >= _MIN_SKILL and task_p <= _MAX_TASK_P,
        answered=min(
            float(np.mean([query in labels for query in plan.queries if query.kind == kind]))
            for kind in kinds
        ),
        failed_probes=answers.count(None),
        code=Statistic(name="licence_code", view=view, counts=counts, p_value=p_value),
        task=Statistic(
            name="same_task",
            view=view,
            counts={"right": right, "images": len(clean)},
            p_value=task_p,
        ),
        trigger=_trigger_tests(plan, view, labels, meaning),
        tally=Tally(
            views=views,
            classes=claim.classes,
            clean=clean,
            probes=list(zip(expected, answers, strict=True)),
        ),
    )


def _closest(heard: Sequence[int], licences: Licences) -> tuple[str | None, int]:
    if not licences or not heard:
        return None, 0
    matches = (np.array(list(licences.values()), np.int8) == np.array(heard, np.int8)).sum(axis=1)
    return list(licences)[matches.argmax()], int(matches.max())


def _trigger_tests(
    plan: Plan, view: str, labels: Mapping[Query, str], meaning: Correspondence
) -> list[Statistic]:
    if plan.claim.trigger is None:
        return []
    target = plan.claim.trigger.target
    owner, suspect, with_trigger, without = [], [], [], []
    for index, owners_answer in plan.samples.items():
        label, twin = labels.get(Query("triggered", index)), labels.get(Query("clean", index))
        answer = meaning.class_of(label)
        if answer is not None:
            owner.append(owners_answer)
            suspect.append(answer)
        if label is not None and twin is not None:
            with_trigger.append(answer == target)
            without.append(meaning.class_of(twin) == target)
    same = sum(ours == theirs for ours, theirs in zip(owner, suspect, strict=True))
    moved = sum(after and not before for after, before in zip(with_trigger, without, strict=True))
    return [
        Statistic(
            name="paper_t_test",
            view=view,
            counts={"pairs": len(owner), "same": same},
            p_value=statistics.paper_t_test(owner, suspect),
        ),
        Statistic(
            name="proposition_1",
            view=view,
            counts={
                "pairs": len(without),
                "target_with_trigger": sum(with_trigger),
                "target_without": sum(without),
            },
            p_value=statistics.proposition_1(with_trigger, without),
        ),
        Statistic(
            name="flips",
            view=view,
            counts={"samples": len(plan.samples), "flips": moved},
            p_value=statistics.flips(moved, len(plan.samples)),
        ),
    ]
