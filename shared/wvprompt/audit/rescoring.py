"""Recomputes a `copy` from its transcript, with the draw derived again from a disclosure.

This is how a reader confirms a certificate's level. It takes the transcript's labels as given.
"""

from collections.abc import Iterator
from typing import get_args

from wvprompt.audit.protocols.endpoint import Normalisation
from wvprompt.audit.rounds import Round, view_of
from wvprompt.claims import probe_sets
from wvprompt.claims.claim import Claim
from wvprompt.claims.plan import Kind, Plan, Query
from wvprompt.claims.probe_sets import Mark
from wvprompt.claims.views import ORDINARY_VIEWS, PLAIN, VIEWS
from wvprompt.errors import InvalidInputError
from wvprompt.evidence import levels, renamed_labels, transcript
from wvprompt.evidence.bounds import DrawFacts
from wvprompt.evidence.certificate import Findings
from wvprompt.evidence.disclosure import Disclosure
from wvprompt.evidence.outcome import Statistic
from wvprompt.evidence.pack import CheckedPack
from wvprompt.evidence.reading import Labels, MarkReader, MarkResult

_ROUNDING = 1.03  # Sums are stated to two decimals, and the last may differ between processors.


def rescore(checked: CheckedPack, disclosure: Disclosure) -> list[str]:
    """Recompute and name the marks that gave `copy`. Raises `InvalidInputError` on a mismatch."""
    findings, claim = checked.findings, disclosure.claim
    if claim.digest() != findings.claim.sha256:
        raise InvalidInputError("The disclosure is of another claim than the certificate.")
    if checked.transcript is None:
        raise InvalidInputError("This audit kept no transcript, so only a recheck can confirm it.")
    if checked.licensee is not None and checked.licensee not in disclosure.licences():
        raise InvalidInputError(
            f'The disclosure does not hold the licence of "{checked.licensee}".'
        )

    labels = _Labels(claim, findings, checked.transcript)
    stated = [test for test in findings.outcome.tests if test.name in ("licence_code", "seal")]
    decided = [test for test in stated if levels.level_of(test)]
    for test in decided:
        if not any(_confirms(again, test) for again in _results(disclosure, test, labels)):
            mark = "seal" if test.name == "seal" else "licence"
            raise InvalidInputError(
                f"The transcript and the disclosed {mark} do not give the certificate's p-value "
                f"and level. {checked.warning or ''}".strip()
            )
    return [test.name for test in decided]


class _Labels:
    def __init__(self, claim: Claim, findings: Findings, written: bytes) -> None:
        self._digests = transcript.Digests(claim, findings.audit)
        self._found = dict[str, str | None]()
        for entry in transcript.read(written)[1]:
            if entry.query and self._found.get(entry.query) is None:  # The first label is final.
                # If an old release's masking renamed the label, count the answer as missing.
                lost = findings.may_have_renamed_labels and renamed_labels.is_renamed(entry.label)
                self._found[entry.query] = None if lost else entry.label
        seal = claim.seal
        sizes: dict[Kind, int] = {
            "clean": len(claim.clean) + (len(seal.clean) if seal else 0),
            "probe": len(claim.spread.pngs) if claim.spread else claim.code_bits,
            "seal": len(seal.carriers) * len(seal.triggers) if seal else claim.seal_bits,
        }
        self._queries = [Query(kind, item) for kind, size in sizes.items() for item in range(size)]

    def of(self, view: str) -> Labels:
        digests = {query: self._digests.query(view, query) for query in self._queries}
        return {q: self._found[digest] for q, digest in digests.items() if digest in self._found}


def _results(disclosure: Disclosure, test: Statistic, labels: _Labels) -> Iterator[MarkResult]:
    """Rescore each cell that `test` may describe, with the factors worked out from the claim."""
    claim, counts = disclosure.claim, test.counts
    ordinal, audits = counts.get("ordinal"), counts.get("audit_ordinal", 1)
    draws = DrawFacts(
        ordinal, ordinal, audits, audits, disclosure.derived(), disclosure.seal_signs()
    )
    reader = MarkReader(Plan(claim, 1, 0), disclosure.licences(), draws)
    name, _, normalisation = test.view.partition(", ")
    is_optimised = test.name != "seal" and bool(claim.probes)
    if name not in (view.name for view in (VIEWS if is_optimised else ORDINARY_VIEWS)):
        return
    view, offered = view_of(name), len(get_args(Normalisation)) if normalisation else 1
    shown, clean = labels.of(test.view), labels.of(Round(PLAIN, normalisation).name)
    if is_optimised:
        yield reader.probes(test.view, shown, len(VIEWS) * offered)
        return
    mark: Mark = "seal" if test.name == "seal" else "probe"
    starts = range(probe_sets.count_blocks(claim))
    every = {each for start in starts for each in probe_sets.sets_of(claim, start).get(mark, [])}
    for probe_set in every:
        sent = any(Query(mark, item) in shown for item in probe_set.items)
        if len(probe_set.items) == counts.get("probes", counts.get("images")) and sent:
            cells = probe_set.cells(view) * offered
            yield reader.read(mark, test.view, probe_set, shown, clean, cells)


def _confirms(again: MarkResult, stated: Statistic) -> bool:
    is_as_derived = levels.is_derived(again.test) or not levels.is_derived(stated)
    return is_as_derived and again.p_value <= _ROUNDING * (stated.p_value or 0)
