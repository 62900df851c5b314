"""Measures a finished prompt on the test split, and says where its marks fall short."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from wvprompt.claims.claim import Claim
from wvprompt.claims.trigger import Trigger
from wvprompt.evidence.outcome import Outcome
from wvprompt.evidence.statistics import ALPHA, UNTIL, rounded_up
from wvprompt.formats.recipe import Recipe
from wvprompt.formats.report import MARGIN, CodeReport, Comparison, Report, SealReport
from wvprompt.pipeline.rehearsal import Rehearsal, audit_copy, margin_of
from wvprompt.pipeline.strength import LOST_SHARE
from wvprompt.progress import Progress, Update
from wvprompt.prompting.datasets import Dataset, Split
from wvprompt.prompting.mappings.linear import logistic
from wvprompt.prompting.prompt import Prompt
from wvprompt.training import metrics
from wvprompt.training.feed import Feed, Rows
from wvprompt.training.passes import Passes

MEASURED_COPIES = 3
REHEARSALS = 6  # For optimised probes, whose licensed copies are not checked one by one.
TRIGGERED_IMAGES = 200
TUNING_IMAGES = 600  # Validation images, on which a strength is chosen and a new head is fitted.
MIN_WSR = 0.8
MAX_COST_MEAN, MAX_COST_WORST = 2, 4
LUCKY_IMAGES = 3.5  # Losing fewer images may be chance, even if it is many points of a tiny split.
CLEARLY_WORSE = 2  # In standard deviations of the difference between two prompts.
REDO = "The trained prompt is kept: redo the marks alone with"
_NEVER = 1e-301  # No p-value is so small, so an audit that waits for it reads every probe.


def assess(
    prompt: Prompt,
    unmarked: metrics.Accuracy,
    copies: Sequence[Rehearsal],
    claim: Claim | None,
    strength: float,
    recipe: Recipe,
    dataset: Dataset,
    progress: Progress,
) -> tuple[Report, NDArray[np.uint8] | None]:
    """Return the report, still without WSR, and thumbnails of its worst mistakes."""
    results, code, seal = [], None, None
    for done, each in enumerate(measured := copies[:MEASURED_COPIES]):
        progress(Update("measuring copies", done, len(measured)))
        results.append(metrics.evaluate(Prompt(each.file), dataset.test))
    if claim and copies:
        outcomes, new_head = _audits(claim, copies, dataset.val, progress)
        if claim.code_bits:
            costs = [100 * (unmarked.dacc - result.dacc) for result in results]
            code = _code_report(outcomes, new_head, claim, strength, costs)
        if claim.seal_bits:
            counts, p_value = outcomes[0].counts("seal"), outcomes[0].seal_p_value or 1
            share = counts["matches"] / counts["probes"]
            seal = SealReport(bits=claim.seal_bits, witnessed=True, share=share, p_value=p_value)
    results = results or [unmarked]
    report = Report(
        dacc=float(np.mean([result.dacc for result in results])),
        uncoded_dacc=unmarked.dacc,
        per_class={
            name: float(np.mean([result.per_class[name] for result in results]))
            for name in unmarked.per_class
        },
        images=unmarked.images,
        confusion_counts=results[0].confusion_counts,
        worst=results[0].worst,
        labelled=dataset.labelled,
        wsr=None,
        code=code,
        seal=seal,
        description=_in_words(prompt),
        protected=code is not None and _unprotected(code) is None,
        notes=_shortfalls(recipe, unmarked.images, code, dataset.labelled),
    )
    worst = results[0].worst_rows
    return report, metrics.thumbnails(prompt, dataset.test, worst) if worst else None


def _audits(
    claim: Claim, copies: Sequence[Rehearsal], val: Split, progress: Progress
) -> tuple[list[Outcome], float | None]:
    """Audit each copy. Also return the first copy's p-value after a pirate fits a new head."""
    outcomes, passes, until = [], Passes(), _NEVER if claim.trained else ALPHA
    for done, (file, signs) in enumerate(copies):
        progress(Update("rehearsing audits", done, len(copies)))
        outcomes.append(audit_copy(claim, signs, partial(passes.classify, Prompt(file)), until))
        if outcomes[-1].licensee is None:  # One copy that is missed leaves the prompt unprotected.
            break
    copy, signs = Prompt(copies[0].file), copies[0].signs
    if not (outcomes[0].licensee and copy.mapping.class_rows):
        return outcomes, None
    feed = Feed(val.take(slice(TUNING_IMAGES)), copy)
    outputs, labels = metrics.outputs(copy, feed), feed.to_device(feed.labels)
    copy.assign(logistic(outputs, labels, outputs.new_ones(len(feed)), len(copy.classes)))
    return outcomes, audit_copy(claim, signs, partial(passes.classify, copy), until).code_p_value


def _code_report(
    outcomes: list[Outcome],
    new_head: float | None,
    claim: Claim,
    strength: float,
    costs: list[float],
) -> CodeReport:
    worst = min(outcomes, key=lambda outcome: (outcome.licensee is not None, outcome.score))
    return CodeReport(
        kind="trained" if claim.trained else "optimised",
        bits=claim.code_bits,
        probes=claim.bits,
        strength=strength,
        cost_mean=float(np.mean(costs)),
        cost_worst=max(costs),
        **worst.model_dump(include={"matches", "score", "verdict", "queries"}),
        p_value=1 if worst.code_p_value is None else worst.code_p_value,
        copies=len(outcomes),
        needed=None if claim.trained else worst.counts("licence_code")["needed"],
        margin=margin_of(outcomes, claim),
        new_head_p_value=new_head,
    )


def _unprotected(code: CodeReport) -> str | None:
    """Explain why a leak of this prompt might not be traced, or return None if it would be."""
    if code.kind == "trained" and code.p_value > UNTIL:
        return (
            f"a rehearsed copy was read at p = {rounded_up(code.p_value)}, and every copy must "
            f"reach {UNTIL:g}. {REDO} more code bits, or a greater code strength."
        )
    if code.kind == "optimised" and (code.verdict != "copy" or (code.margin or 0) < MARGIN):
        return (
            f"a rehearsed copy matched only {code.matches} of {code.bits} probes. A verdict needs "
            f"{code.needed}, and every copy must clear that with room to spare. {REDO} more code "
            "steps or bits, or a greater code strength."
        )
    if (code.new_head_p_value or 0) > ALPHA:
        advice = f"{REDO} more code bits, or a greater code strength."
        if code.kind == "optimised":
            advice = "A frame's code lies mostly in its mapping's weights, so train a deep form."
        return (
            "an exact copy is traced, but a pirate who fits a new head is not (p = "
            f"{rounded_up(code.new_head_p_value or 1)}). {advice}"
        )
    return None


def costs_too_much(mean: float, worst: float, images: int) -> bool:
    luck = 100 * LUCKY_IMAGES / images
    return mean > max(MAX_COST_MEAN, luck) or worst > max(MAX_COST_WORST, luck)


def _shortfalls(recipe: Recipe, images: int, code: CodeReport | None, labelled: bool) -> list[str]:
    if code is None and recipe.code_bits:
        return [
            "Not protected: a licence code needs two classes that the prompt mostly gets right, "
            "and it has fewer. Train for longer, or on more images."
        ]
    if code is None:
        return ["Not protected: only a licence code can name a copy, and it has none."]
    notes = [f"Not protected: {why}"] if (why := _unprotected(code)) else []
    if not labelled and costs_too_much(LOST_SHARE * code.cost_mean, 0, images):
        notes.append(
            f"The marks change {code.cost_mean:.0f}% of the model's answers, so measure a copy on "
            "labelled images. If it loses too much, protect the model again with more images, or "
            f"a code strength below {code.strength:.2g}."
        )
    elif labelled and costs_too_much(code.cost_mean, code.cost_worst, images):
        notes.append(
            f"The marks cost {code.cost_mean:.1f} points of DAcc on average and up to "
            f"{code.cost_worst:.1f}. {REDO} a code strength below {code.strength:.2g}."
        )
    return notes


def is_clearly_worse(ours: NDArray[np.bool_], theirs: NDArray[np.bool_]) -> bool:
    """A sign test on the images that only one of the two prompts gets right."""
    lost, won = int(np.sum(theirs & ~ours)), int(np.sum(ours & ~theirs))
    return lost - won > CLEARLY_WORSE * math.sqrt(lost + won)


def add_comparison(report: Report, old: Prompt, test: Split, answers: Rows) -> None:
    """Add a comparison with the old version to `report`, on the classes that both have.

    `answers` are the new version's answers to `test`, whose classes begin with the old version's.
    """
    shared = np.flatnonzero(test.labels < len(old.classes))
    if not len(shared):
        return
    labels, before = test.labels[shared], metrics.evaluate(old, test.take(shared))
    right = answers[shared] == labels
    report.previous = Comparison(images=len(shared), old_dacc=before.dacc, new_dacc=right.mean())
    if is_clearly_worse(right, before.answers == labels):
        report.notes.append(
            "This version is clearly worse than the old one on the old classes: "
            f"{right.mean():.1%} against {before.dacc:.1%}. Look at which classes it confuses "
            "before you reissue it."
        )


def add_wsr(report: Report, served: Prompt, test: Split, trigger: Trigger) -> None:
    report.wsr = metrics.wsr(served, Feed(test, served), trigger, TRIGGERED_IMAGES)
    if report.wsr < MIN_WSR:
        failed = f"The trigger did not take: it works on {report.wsr:.0%} of unseen images."
        report.notes.insert(0, f"{failed} Train for longer, or raise beta or the poisoning rate.")


def _in_words(prompt: Prompt) -> str:
    geometry, backbone = prompt.geometry, prompt.header.backbone
    if geometry.architecture:
        return f"A whole {backbone.removeprefix('own:')}, at a canvas of {geometry.canvas}."
    kept = f"the first {geometry.blocks} blocks of " if geometry.blocks else ""
    return f"The form {geometry.form} on {kept}{backbone}, at a canvas of {geometry.canvas}."
