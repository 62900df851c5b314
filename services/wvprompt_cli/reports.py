"""A job's report, in words."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from wvprompt_cli.output import p_text, print_table, say

if TYPE_CHECKING:
    from wvprompt.formats.report import CodeReport, Counts, Mistake, Report, SealReport


def print_classes(per_class: dict[str, float]) -> None:
    print_table(["class", "DAcc"], [(name, f"{dacc:.1%}") for name, dacc in per_class.items()])


def print_mistakes(classes: Sequence[str], counts: "Counts", worst: Sequence["Mistake"]) -> None:
    from wvprompt.formats.report import MOST_IN_A_MATRIX, commonest_confusions

    if not worst:
        return
    if len(classes) <= MOST_IN_A_MATRIX:
        say("\nThe confusion matrix, with a row for each label and a column for each answer:\n")
        rows = [
            (place, label, *(counts.get(label, {}).get(answer, ".") for answer in classes))
            for place, label in enumerate(classes, 1)
        ]
        print_table(["", "label", *(str(row[0]) for row in rows)], rows)
    else:
        say("\nThe commonest confusions:\n")
        print_table(["label", "answer", "images"], commonest_confusions(counts))
    say("\nThe most confident wrong answers:\n")
    print_table(
        ["", "image", "label", "answer", "score"],
        [(n, m.image, m.label, m.answer, f"{m.score:.1%}") for n, m in enumerate(worst, 1)],
    )


def print_report(report: "Report") -> None:
    accuracy = f"DAcc {report.dacc:.1%} on {report.images:,} test images"
    if not report.labelled:
        accuracy = (
            f"A copy answers {report.dacc:.1%} of {report.images:,} held-out images as your model "
            "does. To measure its accuracy, run `wvprompt evaluate` on labelled images"
        )
    if report.linear_probe is not None:
        accuracy += f", where a linear probe on the same backbone gets {report.linear_probe:.1%}"
    say(f"{accuracy}.")
    if before := report.previous:
        say(
            f"On the {before.images:,} test images of the old version's classes, that one gets "
            f"{before.old_dacc:.1%} and this one {before.new_dacc:.1%}, both without marks."
        )
    if report.description:
        say(report.description)
    if report.augmentation:
        say(f"Augmentation: {report.augmentation}.")
    if report.wsr is not None:
        say(f"WSR {report.wsr:.1%}.")
    say(_seal(report.seal) if report.seal else "It has no seal.")
    if report.code:
        say(_code(report.code, report.labelled))
    if report.protected:
        say("The prompt is protected.")
    for shortfall in report.notes:
        say(shortfall)


def _seal(seal: "SealReport") -> str:
    if seal.bits:
        return (
            f"The seal has {seal.bits} bits, which the verifier draws. A rehearsal copy showed it "
            f"at p ≤ {p_text(seal.p_value)}."
        )
    drawn = "whose targets a verifier drew" if seal.witnessed else "and is unwitnessed"
    return (
        f"The seal has {seal.triggers} triggers, {drawn}. {seal.share:.1%} of triggered images "
        f"reach their target, and a rehearsed audit gave p ≤ {p_text(seal.p_value)}."
    )


def _code(code: "CodeReport", labelled: bool) -> str:
    cost = f"The licence code costs {code.cost_mean:.1f} points of DAcc. " * labelled
    if code.kind == "spread":
        found = f"was audited in {code.queries:,} queries"
    else:
        found = f"matched {code.matches} of {code.bits} probes"
    worst = (
        f"The worst of {code.copies} rehearsal copies" if code.copies > 1 else "A rehearsal copy"
    )
    said = f"{cost}{worst} {found}: {code.verdict}, at p ≤ {p_text(code.p_value)}."
    if code.new_head_p_value is None:
        return said
    return f"{said} Under a new head it gave p ≤ {p_text(code.new_head_p_value)}."
