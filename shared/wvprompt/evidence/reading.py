"""Tests one mark in one cell, which is one view of one set of probes.

It maps the suspect's labels to classes, scores them, and bounds the chance of that score.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wvprompt.claims.claim import Claim
from wvprompt.claims.plan import Kind, Plan, Query
from wvprompt.claims.probe_sets import Mark, ProbeSet
from wvprompt.claims.seal import Seal
from wvprompt.claims.spread import Spread
from wvprompt.claims.trained import TrainedProbes
from wvprompt.errors import InvalidInputError
from wvprompt.evidence import bounds, scoring, statistics, tails
from wvprompt.evidence.bounds import DrawFacts
from wvprompt.evidence.correspondence import REFUSAL, Correspondence
from wvprompt.evidence.outcome import Statistic

Licences = Mapping[str, Sequence[int]]  # Each licensee's signs.
Labels = Mapping[Query, str | None]  # The label of each query sent, or None if none came.
_Answers = list[str | None]  # One label for each probe of a set. None if it failed or is unsent.


@dataclass(frozen=True)
class MarkResult:
    test: Statistic
    closest: str | None = None  # The licensee whose code matches best.
    score: float = 0

    @property
    def p_value(self) -> float:
        return bounds.p_value(self.test)

    @property
    def matches(self) -> int:
        return self.test.counts.get("matches", 0)

    @property
    def rank(self) -> tuple[float, float, int]:
        """A sort key that puts the strongest result first."""
        return self.p_value, bounds.chance(self.test), -self.matches


class _Scored(NamedTuple):
    counts: dict[str, int]
    tail: tails.Tail
    licence: int | None = None  # The index of the licence that matches best. A seal has none.
    score: float = 0


class MarkReader:
    """Tests a claim's marks against its licences.

    In each method, `labels` are the answers in the view under test, `clean` are those in the plain
    view, and `cells` or `views` multiplies the p-value.
    """

    def __init__(self, plan: Plan, licences: Licences, draws: DrawFacts) -> None:
        self._plan, self._claim, self._draws = plan, plan.claim, draws
        self._licensees, self._signs = list(licences), _checked(licences, plan.claim)
        # Every licence ends with the same signs for a trained seal. Only the first licence's are
        # used, so that licences which differed there could not give the owner extra attempts.
        first = next(iter(licences.values()), ())
        self.seal_signs = draws.seal_signs or tuple(first[plan.claim.code_bits :])
        self._code_counts = {
            "bits": plan.claim.code_bits,
            # A recheck counts each licence among the owner's 2^80 tries.
            "licence_cap": plan.claim.licence_cap if draws.claim else 1,
            **({"ordinal": draws.claim} if draws.claim else {}),
            "audit_ordinal": draws.claim_audit,
        }
        self._seal_counts = {
            **({"ordinal": draws.seal} if draws.seal else {}),
            "audit_ordinal": draws.seal_audit,
        }

    def no_code(self) -> MarkResult:
        """The result of an audit that had no code to look for."""
        return self._result(Statistic(name="licence_code", view="all", counts=self._code_counts))

    def meaning(self, clean: Labels) -> Correspondence:
        """Which class each of the suspect's labels stands for."""
        images = enumerate(self._claim.asked_clean)
        answers = [(image.label, clean.get(Query("clean", place))) for place, image in images]
        # An optimised probe counts "no class" as a mismatch, so even a weak guess is better.
        return Correspondence(self._claim.classes, answers, 0 if self._claim.probes else REFUSAL)

    def read(
        self, mark: Mark, view: str, probe_set: ProbeSet, labels: Labels, clean: Labels, cells: int
    ) -> MarkResult:
        """Test one set of a mark's probes. Optimised probes have no sets, and go to `probes`."""
        claim, items = self._claim, list(probe_set.items)
        answers = [labels.get(Query(mark, item)) for item in items]
        if claim.trained:
            scored = self._trained(claim.trained, mark, items, answers, clean)
        elif claim.seal and mark == "seal":
            scored = self._triggers(claim.seal, answers, clean)
        else:
            assert claim.spread
            scored = self._spread(claim.spread, items, answers, clean)
        tries = self._seal_counts if mark == "seal" else self._code_counts
        test = Statistic(
            name="seal" if mark == "seal" else "licence_code",
            view=view,
            counts=scored.counts | _coverage(labels, mark, items) | tries | {"cells": cells},
            sums=scored.tail._asdict(),
        )
        return self._result(test, scored.licence, scored.score)

    def probes(self, view: str, labels: Labels, views: int) -> MarkResult:
        """Test optimised probes. Each reads one bit, so the chance is a binomial tail."""
        meaning, bits = self.meaning(labels), len(self._claim.probes)
        # A probe that failed, was not sent or got a third class reads 0, which no sign equals.
        answers = (meaning.class_of(labels.get(Query("probe", j))) for j in range(bits))
        read = [
            (answer == probe.plus) - (answer == probe.minus)
            for probe, answer in zip(self._claim.probes, answers, strict=True)
        ]
        counts = _coverage(labels, "probe", range(bits)) | self._code_counts | {"views": views}
        test = Statistic(name="licence_code", view=view, counts=counts)
        test.counts["needed"] = statistics.matches_needed(bits, bounds.tries(test), 1)
        if not self._signs.size:
            return self._result(test)
        agreeing = (self._signs == np.array(read, np.int8)).sum(axis=1)
        test.counts = {"matches": (matches := int(agreeing.max())), **test.counts}
        return self._result(test, int(agreeing.argmax()), (2 * matches - bits) / bits**0.5)

    def _trained(
        self, trained: TrainedProbes, mark: Mark, items: list[int], answers: _Answers, clean: Labels
    ) -> _Scored:
        """Score trained probes: 1 for the sign whose class was answered, and 0 for a third class.

        An answer that is missing or ambiguous counts for the opposite of the drawn sign.
        """
        places = [trained.place(mark, item) for item in items]
        classes = np.column_stack([trained.minus, trained.plus])[places]
        possible = np.array(list(map(self.meaning(clean).could_be, answers, classes.tolist())))
        could = possible[:, :2].astype(float)
        sure = could * (possible.sum(axis=1, keepdims=True) == 1)
        signs = np.array([self.seal_signs])[:, items] if mark == "seal" else self._signs[:, items]
        best = int((signs @ (sure + could) @ [-1, 1]).argmax())
        drawn, each = (signs[best] > 0).astype(np.int64), np.arange(len(items))
        matches, misses = int(sure[each, drawn].sum()), int(could[each, 1 - drawn].sum())
        counts = {"matches": matches, "misses": misses, "probes": len(items)}
        tail = tails.targets_tail(sure, could, drawn)
        if mark == "seal":
            return _Scored(counts | {"bits": trained.seal_bits}, tail)
        return _Scored(counts, tail, best, (matches - misses) / max(1, matches + misses) ** 0.5)

    def _spread(self, spread: Spread, rows: list[int], answers: _Answers, clean: Labels) -> _Scored:
        classes = np.column_stack([spread.plus, spread.minus])[rows]
        possible = np.array(list(map(self.meaning(clean).could_be, answers, classes.tolist())))
        margins = np.array(spread.margins)[rows]
        c, reach = scoring.estimate_signs(spread.responses[rows], margins, classes, possible)
        best = int((self._signs @ c).argmax())
        signs = self._signs[best]
        counts = {"matches": int((np.sign(c) == signs).sum()), "probes": len(rows)}
        score = (signs @ c - np.abs(signs @ reach).sum()) / (np.linalg.norm(c) or 1)
        return _Scored(counts, tails.signs_tail(c, reach, signs), best, float(score))

    def _triggers(self, seal: Seal, answers: _Answers, clean: Labels) -> _Scored:
        """Score a seal of triggers, ignoring the rest of the claim, which came after its draw."""
        known = zip(seal.clean, self._plan.seal_clean, strict=True)
        meaning = Correspondence(seal.classes, [(image.label, clean.get(q)) for image, q in known])
        shape = (-1, len(seal.triggers), len(seal.among) + 1)
        possible = np.reshape([meaning.could_be(answer, seal.among) for answer in answers], shape)
        low, _ = scoring.score_targets(possible)
        targets = seal.targets(self._claim.seal_draw.nonce if self._claim.seal_draw else "")
        drawn = np.array([seal.among.index(target) for target in targets])
        own = low[np.arange(len(drawn)), drawn]
        counts = {
            "matches": int(((low >= own[:, None]).sum(axis=1) == 1).sum()),
            "images": len(answers),
            "triggers": len(drawn),
            "classes": len(seal.among),
        }
        return _Scored(counts, tails.seal_tail(possible, drawn))

    def _result(self, test: Statistic, licence: int | None = None, score: float = 0) -> MarkResult:
        closest = None if licence is None else self._licensees[licence]
        if closest in self._draws.derived:
            test.counts["derived"] = 1
        test.p_value = bounds.p_value(test)
        return MarkResult(test, closest, round(score, 2))


def _coverage(labels: Labels, kind: Kind, items: Sequence[int]) -> dict[str, int]:
    sent = [labels[query] for item in items if (query := Query(kind, item)) in labels]
    return {"answered": len(sent) - sent.count(None), "sent": len(sent)}


def _checked(licences: Licences, claim: Claim) -> NDArray[np.int8]:
    bits, cap = claim.bits, claim.licence_cap
    if len(licences) > cap:
        raise InvalidInputError(f"{len(licences)} licences are more than the claim's cap of {cap}.")
    for licensee, signs in licences.items():
        if len(signs) != bits or not set(signs) <= {-1, 1}:
            raise InvalidInputError(f"The licence of {licensee!r} needs {bits} signs of +1 or -1.")
    return np.array(list(licences.values()), np.int8)
