"""Mounts attacks on a copy, and measures and audits what each one leaves."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from wvprompt.attacks.catalogue import describe, mount
from wvprompt.attacks.copies import colluders_copy, stolen_signs
from wvprompt.attacks.pirate import Pirate
from wvprompt.attacks.row import Row
from wvprompt.attacks.theft import Theft
from wvprompt.attacks.tuning import from_nothing
from wvprompt.audit.local import audit_function
from wvprompt.claims.claim import Claim
from wvprompt.claims.draws import signs_from
from wvprompt.claims.trigger import Trigger
from wvprompt.errors import InvalidInputError
from wvprompt.evidence.outcome import Outcome
from wvprompt.formats.bundle import Bundle
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.images import decode
from wvprompt.progress import Progress, Update, silent
from wvprompt.prompting.datasets import Dataset

LICENCES = 1000
TRIGGERED_IMAGES = 200

Baseline = float | Literal["train"] | None
_NOT_AUDITED: dict[str, Any] = {
    "verdict": "not_audited",
    "p_value": 1,
    "matches": 0,
    "matters": False,
    "wsr": None,
}


def attack_table(
    bundle: Bundle,
    dataset: Dataset,
    names: Sequence[str],
    *,
    stolen: PromptFile | None = None,
    known: Iterable[Sequence[int]] = (),
    colluders: Path | None = None,
    baseline: Baseline = None,
    audit_spoilt: bool = True,
    progress: Progress = silent,
    **options: Any,
) -> Iterator[tuple[Row, Pirate]]:
    """Run the attacks in `names`, and yield each one's row and pirate.

    The pirate holds `stolen`, or else a rehearsal copy. `known` has the signs of the licences that
    `stolen` may belong to, and the folder `colluders` caches the colluders' copies. `baseline` is
    "train", the `from_nothing` of an earlier row, or None for no baseline. Without `audit_spoilt`,
    a pirate who lost over 3 points is measured but not audited. `options` go to `audit_function`.
    """
    if (claim := bundle.claim) is None or not claim.bits:
        raise InvalidInputError("This prompt has no licence code. Give it one with `train --from`.")
    dataset.require_trainable()
    descriptions, done = [describe(name) for name in names], 0

    def report(update: Update) -> None:
        progress(replace(update, metrics={}, overall=done / len(names)))

    thief = Pirate(stolen or bundle.rehearsal_copy())
    signs = licence_signs(claim, stolen_signs(bundle, thief, known))
    licences = {f"copy {n}": each for n, each in enumerate(signs[: claim.licence_cap], 1)}
    colluder = cache(lambda number: colluders_copy(bundle, signs[number], colluders, report))
    recipe = bundle.recipe.model_copy(update={"augmentation": bundle.report.augmentation or "none"})
    theft = Theft.of(thief, colluder, dataset.unseen(bundle.trained_on), recipe, report)
    if bundle.prompt.header.geometry.architecture:  # A whole model has no public starting weights.
        baseline = None
    if isinstance(baseline, str):
        honest = Pirate(from_nothing(theft.file, theft.data, theft.recipe, report))
        baseline = honest.dacc(theft.test, report)
    # With one seed, audits send the same images in the same order, and share cached outputs.
    settings: dict[str, Any] = {"seed": secrets.randbits(63), "progress": report}
    if claim.trained:  # Triggered samples decide nothing, and the row has its own WSR.
        settings["m"] = 0

    mounted: dict[str, Pirate] = {}
    for name, description in zip(names, descriptions, strict=True):
        report(Update("attacking", done, len(names)))
        pirate = mount(name, theft, mounted)
        pirate = replace(pirate, file=replace(pirate.file, untraceable=theft.file.untraceable))
        dacc, found = pirate.dacc(theft.test, report), _NOT_AUDITED
        if audit_spoilt or theft.affords(dacc):
            outcome = audit_function(claim, licences, pirate.classify, **settings | options)
            gains = theft.affords(dacc) if baseline is None else dacc > baseline
            found = outcome.model_dump(include=set(Row.model_fields)) | {
                "wsr": _wsr(pirate, theft, claim.trigger),
                "matters": outcome.verdict != "copy" and gains,
                "named": named(outcome, licences, pirate),
            }
        row = Row(
            attack=name,
            description=description,
            dacc=dacc,
            from_nothing=baseline,
            stolen_dacc=theft.stolen_dacc,
            within=theft.affords(dacc),
            setting=", ".join(pirate.settings) or None,
            pirate_queries=pirate.queries or None,
            flagged=_flagged(pirate, claim),
            **found,
        )
        done += 1
        yield row, pirate
    report(Update("attacking", done, len(names)))


def licence_signs(claim: Claim, stolen: list[int]) -> list[list[int]]:
    """Return the stolen copy's signs, and then those of other licences, which share its seal.

    The others are derived from the claim, so that every run has the same colluders.
    """
    digest, bits = claim.digest(), claim.code_bits
    others = (signs_from(digest, f"colluder {n}", "", bits) for n in range(1, LICENCES))
    return [stolen, *(code + stolen[bits:] for code in others)]


def named(
    outcome: Outcome, licences: Mapping[str, object], pirate: Pirate
) -> Literal["guilty", "innocent", "nobody"]:
    """Say whom the audit named. The pirate's copies belong to the first of `licences`."""
    if outcome.licensee is None:
        return "nobody"
    return "guilty" if outcome.licensee in list(licences)[: pirate.copies] else "innocent"


def _flagged(pirate: Pirate, claim: Claim) -> float | None:
    if pirate.flags is None:
        return None
    listed = claim.trained or claim.spread
    pngs = listed.pngs if listed else [probe.png for probe in claim.probes]
    return float(pirate.flags(pirate.batch([decode(png) for png in pngs])).mean())


def _wsr(pirate: Pirate, theft: Theft, trigger: Trigger | None) -> float | None:
    if trigger is None:
        return None
    others = np.flatnonzero(theft.test.labels != trigger.target)[:TRIGGERED_IMAGES]
    answers = pirate.answers(theft.test.take(others), theft.progress, trigger)
    return float(np.mean(answers == trigger.target)) if len(others) else None
