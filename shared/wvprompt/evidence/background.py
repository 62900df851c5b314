"""The tests that accuse nobody: whether the suspect does this task, and the paper's trigger."""

from dataclasses import dataclass

from wvprompt.claims.plan import Plan, Query
from wvprompt.evidence import statistics
from wvprompt.evidence.correspondence import Correspondence
from wvprompt.evidence.outcome import Statistic
from wvprompt.evidence.paper import PaperTest, paper_test
from wvprompt.evidence.reading import Labels

_MIN_SKILL, _MAX_TASK_P = 0.2, 1e-4


@dataclass(frozen=True)
class Background:
    does_task: bool
    task: Statistic
    trigger: list[Statistic]
    paper: PaperTest | None


def read_background(plan: Plan, view: str, labels: Labels) -> Background:
    # These tests never accuse, so failed queries can simply be left out.
    clean = [
        (image.label, label)
        for place, image in enumerate(plan.claim.asked_clean)
        if (label := labels.get(Query("clean", place))) is not None
    ]
    correspondence = Correspondence(plan.claim.classes, clean)
    right, skill, p_value = correspondence.agreement()
    counts = {"right": right, "images": len(clean)}
    trigger, paper = _trigger_tests(plan, view, labels, correspondence)
    return Background(
        does_task=skill >= _MIN_SKILL and p_value <= _MAX_TASK_P,
        task=Statistic(
            name="same_task", view=view, counts=counts, p_value=p_value if clean else None
        ),
        trigger=trigger,
        paper=paper,
    )


def _trigger_tests(
    plan: Plan, view: str, labels: Labels, correspondence: Correspondence
) -> tuple[list[Statistic], PaperTest | None]:
    if plan.claim.trigger is None or not plan.samples:
        return [], None
    target = plan.claim.trigger.target
    owner, suspect, with_trigger, without = [], [], [], []
    for index, owners_answer in plan.samples.items():
        label, twin = labels.get(Query("triggered", index)), labels.get(Query("clean", index))
        answer = correspondence.class_of(label)
        if answer is not None:
            owner.append(owners_answer)
            suspect.append(answer)
        if label is not None and twin is not None:
            with_trigger.append(answer == target)
            without.append(correspondence.class_of(twin) == target)
    same = sum(ours == theirs for ours, theirs in zip(owner, suspect, strict=True))
    moved = sum(after and not before for after, before in zip(with_trigger, without, strict=True))
    paired = sum(index < len(plan.claim.asked_clean) for index in plan.samples)
    paper = paper_test(owner, suspect)
    return [
        Statistic(
            name="paper_t_test",
            view=view,
            counts={"pairs": len(owner), "same": same},
            p_value=paper.p_value if paper else None,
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
            # Count out of all samples with a clean twin, so that a failed query cannot help.
            p_value=statistics.flips(moved, paired) if without else None,
        ),
    ], paper
