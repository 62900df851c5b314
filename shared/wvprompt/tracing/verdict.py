"""Tests an estimate of the signs against every licence, with the same test that audits use."""

import base64
import hashlib
from collections.abc import Iterable
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from wvprompt.claims.claim import Claim
from wvprompt.claims.draws import signs_from
from wvprompt.errors import InvalidInputError
from wvprompt.evidence import bounds, rounded_up
from wvprompt.evidence.levels import level_of
from wvprompt.evidence.outcome import Level, Statistic, Verdict
from wvprompt.evidence.statistics import ALPHA
from wvprompt.evidence.tails import signs_tail
from wvprompt.schemas.verifier import ClaimInfo, Licence
from wvprompt.tracing.candidates import Match
from wvprompt.tracing.estimating import Estimate

_SAME = 0.02  # Up to this misfit, a tensor is the owner's except for rounding.
_LEVELS = {
    "any_verifier": "This is sound whoever ran the verifier, as no choice of draw could give it.",
    "honest_verifier": "This is sound if the verifier is honest.",
    "honest_owner": "This is sound only if the owner is honest.",
}
_CAVEATS = [
    "The owner can make every licensee's copy. A trace shows whose copy a file is, and not who "
    "leaked it or where it was found.",
    "Finding nothing never proves that a file is independent. Audit an API that serves it too.",
]
_UNCOMMITTED = (
    "This claim, as any of the first release, does not fix its bundle. An owner could have made "
    "up a bundle that fits any file. To rule that out, serve the file and audit it."
)
_OWN_BACKBONE = (
    "The claim fixes this backbone's weights, but not the settings that lie beside them, which its "
    "owner could have changed since. To rule that out, serve the file and audit it."
)
_NOBODY = "No licence that is known here fits it well enough to be named."
_TOO_SHORT = "This prompt's code is too short to name anyone, even in a copy."
_UNCONFIRMED = "This licence's signs come from the owner's receipt, and no verifier confirmed them."


class Trace(BaseModel):
    """A trace's result. It reveals no sign, vector or other licensee, so it can be shared."""

    version: Literal[1] = 1
    verdict: Verdict
    licensee: str | None = Field(description="Named only with `copy`.")
    your_prompt: bool = Field(
        default=False, description="Whether it derives from the prompt, even if nobody is named."
    )
    p_value: float
    seal_p_value: float | None = Field(default=None, description="Null without a trained seal.")
    sha256: str = Field(description="The SHA-256 of the traced file.")
    size: int = Field(description="The size of the traced file, in bytes.")
    level: Level | Literal["honest_owner"] | None = Field(description="Whom a `copy` trusts.")
    summary: str
    claim_sha256: str
    licences: int = Field(description="How many were tested.")
    tensors: list[Match]
    test: Statistic = Field(description="The test of the licence that fits best.")
    caveats: list[str]


class _Receipt(BaseModel):
    ordinal: int = Field(default=1, ge=1)  # Receipts of the first release have none.


class Draws:
    """A claim's licences, from each verifier and account that it was registered with."""

    def __init__(self, bits: int) -> None:
        self._bits = bits
        self.licences: list[Licence] = []
        self.confirmed: set[int] = set()  # The indices of the licences that a verifier listed.
        self.ordinals: dict[str, int] = {}  # By the claim's id.
        self._known: set[tuple[str, str, tuple[int, ...]]] = set()

    def add(self, licences: Iterable[Licence], listed_under: ClaimInfo | None = None) -> None:
        for licence in licences:
            key = (licence.claim, licence.licensee, tuple(licence.signs))
            # A receipt of the first release may be of another bundle that had the same name.
            if len(licence.signs) != self._bits or not set(licence.signs) <= {-1, 1}:
                continue
            ordinal = listed_under.ordinal if listed_under else _ordinal_in(licence)
            self.ordinals[licence.claim] = max(ordinal, self.ordinals.get(licence.claim, 1))
            if key not in self._known:
                if listed_under:
                    self.confirmed.add(len(self.licences))
                self._known.add(key)
                self.licences.append(licence)


def _ordinal_in(licence: Licence) -> int:
    try:
        return _Receipt.model_validate_json(base64.b64decode(licence.receipt["payload"])).ordinal
    except (KeyError, TypeError, ValueError):
        raise InvalidInputError(f"The receipt of {licence.licensee!r} is damaged.") from None


def judge(
    claim: Claim, file: bytes, found: Estimate, draws: Draws, *, settings_fixed: bool = True
) -> Trace:
    """Give the verdict. `settings_fixed` is false if the owner could have changed the backbone."""
    digest = claim.digest()
    best, test = _best(claim, digest, found, draws)
    p_value = bounds.p_value(test)
    level: Level | Literal["honest_owner"] | None = level_of(test)
    seal_p_value = _seal_p_value(claim, found, draws, test)
    verdict: Verdict = "inconclusive"
    if ours := _why_ours(claim, found, seal_p_value):
        summary = f"This is your prompt: {ours}. {_TOO_SHORT if _is_too_short(test) else _NOBODY}"
    else:
        verdict, summary = _without_a_name(found, test, bool(draws.licences))
    licensee, caveats = None, list(_CAVEATS)
    if level and best is not None:
        verdict, licensee = "copy", draws.licences[best].licensee
        if claim.code_digest is None:
            level, caveats = "honest_owner", [_UNCOMMITTED, *caveats]
        if not settings_fixed:
            level, caveats = "honest_owner", [_OWN_BACKBONE, *caveats]
        if level != "any_verifier" and best not in draws.confirmed:
            level, caveats = "honest_owner", [_UNCONFIRMED, *caveats]
        summary = (
            f'This file derives from the copy that was licensed to "{licensee}". An independent '
            f"file fits so well with a chance of at most {rounded_up(p_value)}. {_LEVELS[level]}"
        )
    return Trace(
        verdict=verdict,
        licensee=licensee,
        your_prompt=bool(licensee or ours),
        p_value=p_value,
        seal_p_value=seal_p_value,
        sha256=hashlib.sha256(file).hexdigest(),
        size=len(file),
        level=level,
        summary=summary,
        claim_sha256=digest,
        licences=len(draws.licences),
        tensors=found.matches,
        test=test.model_copy(update={"p_value": p_value}),
        caveats=caveats,
    )


def _best(claim: Claim, digest: str, found: Estimate, draws: Draws) -> tuple[int | None, Statistic]:
    """Return the index of the licence that fits best, and its test.

    A file and a bundle always give the same estimate, so tracing again is not a further attempt.
    """
    registrations, bits = max(1, len(draws.ordinals)), claim.code_bits
    counts = {
        "bits": bits,
        "licence_cap": max(claim.licence_cap, -(-len(draws.licences) // registrations)),
        "cells": registrations,
        "ordinal": max(draws.ordinals.values(), default=1),
        "audit_ordinal": 1,
    }
    if not (draws.licences and (scores := found.signs[:bits]).any()):
        return None, Statistic(name="licence_code", view="file", counts=counts)
    scores = scores / np.sqrt(np.mean(np.square(scores)))
    signs = np.array([licence.signs[:bits] for licence in draws.licences], np.int8)
    best = int((signs @ scores).argmax())
    name, nonce = draws.licences[best].licensee, draws.licences[best].nonce
    derived = nonce and signs_from(digest, name, nonce, bits) == signs[best].tolist()
    counts |= {"matches": int((scores * signs[best] > 0).sum()), "derived": int(bool(derived))}
    tail = signs_tail(scores, np.zeros((bits, 0)), signs[best])
    return best, Statistic(name="licence_code", view="file", counts=counts, sums=tail._asdict())


def _seal_p_value(claim: Claim, found: Estimate, draws: Draws, code: Statistic) -> float | None:
    """Test the seal. Each registration drew one, and it ends the signs of all its licences."""
    seals = {tuple(licence.signs[claim.code_bits :]) for licence in draws.licences}
    if not (claim.seal_bits and seals):
        return None
    scores, none_failed = found.signs[claim.code_bits :], np.zeros((claim.seal_bits, 0))
    tails = [signs_tail(scores, none_failed, np.array(seal, np.int8)) for seal in seals]
    counts = {"cells": len(seals), "ordinal": code.counts["ordinal"], "audit_ordinal": 1}
    sums = min(tails, key=lambda tail: tail.chance)._asdict()
    return bounds.p_value(Statistic(name="seal", view="file", counts=counts, sums=sums))


def _why_ours(claim: Claim, found: Estimate, seal_p_value: float | None) -> str | None:
    """Say why the file is the owner's prompt, naming no licensee. Only the seal has a p-value."""
    if seal_p_value is not None and seal_p_value <= ALPHA:
        return (
            "it carries the seal, which an independent file fits so well with a chance of at most "
            + rounded_up(seal_p_value)
        )
    if found.is_rehearsal:
        return "it holds the values of the rehearsal copy, which no licensee was given"
    if not claim.trained and found.matches and all(m.misfit <= _SAME for m in found.matches):
        rms = np.sqrt(np.mean(np.square(found.signs)))
        if rms < 0.1:
            return "it holds the uncoded values, which no licensee was given"
        # Estimates that all have the same magnitude are real signs. Noise would vary in magnitude.
        if np.abs(found.signs).mean() > 0.95 * rms:
            return "it is a copy, such as a rehearsal's or one that another verifier licensed"
    if found.has_our_form:
        return "its form holds the values that you trained, whatever its head is"
    return None


def _without_a_name(found: Estimate, test: Statistic, any_licence: bool) -> tuple[Verdict, str]:
    if not found.matches:
        return "no_evidence", "No tensor in this file has the size of one that carries the code."
    if not any_licence:
        return "inconclusive", "No licence of this prompt is known here, so none could be named."
    if _is_too_short(test):
        return "inconclusive", _TOO_SHORT
    if bounds.stands_out(test):
        return "inconclusive", "One licence stands out, but not by enough to name its licensee."
    return "no_evidence", "This file's tensors fit no licence better than an independent one's may."


def _is_too_short(test: Statistic) -> bool:
    return bounds.least_chance(test) * bounds.tries(test) > ALPHA
