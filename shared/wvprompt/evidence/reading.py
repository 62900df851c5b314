"""Scores a suspect's answers to one view of the queries."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wvprompt.claims.plan import Plan, Query
from wvprompt.evidence import statistics
from wvprompt.evidence.correspondence import Correspondence
from wvprompt.evidence.outcome import Statistic

Licences = Mapping[str, Sequence[int]]  # Each licensee's signs.
Labels = Mapping[Query, str | None]  # Of the queries that were sent. None where no label came.

_MIN_SKILL, _MAX_TASK_P = 0.2, 1e-4


@dataclass(frozen=True)
class Reading:
    view: str
    closest: str | None
    matches: int
    p_value: float
    does_task: bool
    sent: int
    unsent: int
    answered: int
    worst_share: float  # The share answered of the kind of query that fared worst.
    code: Statistic
    task: Statistic
    trigger: list[Statistic]


def read(plan: Plan, view: str, labels: Labels, licences: Licences, views: int) -> Reading:
    """`views` is how many the audit may send, however many it has sent."""
    claim, bits = plan.claim, len(plan.claim.probes)
    clean = [(image.label, labels.get(Query("clean", i))) for i, image in enumerate(claim.clean)]
    meaning = Correspondence(claim.classes, clean)
    # The other tests accuse nobody, so they need no guard against failures that were chosen.
    apparent = Correspondence(claim.classes, [pair for pair in clean if pair[1] is not None])
    right, skill, task_p = apparent.agreement()

    answers = [labels.get(Query("probe", j)) for j in range(bits)]
    # A probe that failed, was not sent or got a third class reads 0, which no sign equals.
    signs_read = [
        {probe.plus: 1, probe.minus: -1, None: 0}.get(meaning.class_of(answer), 0)
        for probe, answer in zip(claim.probes, answers, strict=True)
    ]
    closest, matches = _closest(signs_read, licences)
    p_value = statistics.code_p_value(matches, bits, claim.licence_cap, views)

    sent = Counter(query.kind for query in labels)
    answered = Counter(query.kind for query, label in labels.items() if label is not None)
    planned = Counter(query.kind for query in plan.queries)
    counts = {
        **({} if closest is None else {"matches": matches}),
        "answered": answered["probe"],
        "sent": sent["probe"],
        "bits": bits,
        "needed": statistics.matches_needed(bits, claim.licence_cap, views),
        "licence_cap": claim.licence_cap,
        "views": views,
    }
    return Reading(
        view=view,
        closest=closest,
        matches=matches,
        p_value=p_value,
        does_task=skill >= _MIN_SKILL and task_p <= _MAX_TASK_P,
        sent=sent.total(),
        unsent=(planned - sent).total(),
        answered=answered.total(),
        worst_share=min(answered[kind] / count for kind, count in planned.items()),
        code=Statistic(name="licence_code", view=view, counts=counts, p_value=p_value),
        task=Statistic(
            name="same_task",
            view=view,
            counts={"right": right, "images": answered["clean"]},
            p_value=task_p if answered["clean"] else None,
        ),
        trigger=_trigger_tests(plan, view, labels, apparent),
    )


def _closest(signs_read: Sequence[int], licences: Licences) -> tuple[str | None, int]:
    if not licences or not signs_read:
        return None, 0
    drawn = np.array(list(licences.values()), np.int8)
    matches = (drawn == np.array(signs_read, np.int8)).sum(axis=1)
    return list(licences)[matches.argmax()], int(matches.max())


def _trigger_tests(
    plan: Plan, view: str, labels: Labels, meaning: Correspondence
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
            p_value=statistics.proposition_1(with_trigger, without) if without else None,
        ),
        Statistic(
            name="flips",
            view=view,
            counts={"samples": len(without), "flips": moved},
            # Out of all the samples, so that a failed query cannot help.
            p_value=statistics.flips(moved, len(plan.samples)) if without else None,
        ),
    ]
