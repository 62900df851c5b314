import hashlib
from itertools import product

import numpy as np
import pytest

from tests.claiming import make_claim, seeded_signs
from tests.marking import Simulated, make_marked, make_seal, simulate
from tests.packing import NONCE, leak, marked
from wvprompt.claims import probe_sets
from wvprompt.claims.draws import new_nonce, signs_from
from wvprompt.claims.seal import SealDraw
from wvprompt.claims.views import ORDINARY_VIEWS
from wvprompt.evidence import bounds, levels
from wvprompt.evidence.bounds import DrawFacts
from wvprompt.evidence.disclosure import Disclosure
from wvprompt.evidence.outcome import Statistic


def test_signs_are_derived_as_the_docs_say():
    """Never change this: issued copies cannot be."""
    fixed = f'["wvprompt signs 1","{"ab" * 32}","Caf\\u00e9 \\"X\\"","{NONCE}"]'
    expected = [2 * (byte % 2) - 1 for byte in hashlib.shake_256(fixed.encode()).digest(300)]
    assert signs_from("ab" * 32, 'Café "X"', NONCE, 300) == expected


def test_every_choice_of_the_owner_gives_a_fresh_draw():
    spread, claim = marked().spread, marked()
    claims = [
        claim,
        claim.model_copy(update={"licence_cap": 7}),
        claim.model_copy(update={"input_side": 64}),
        claim.model_copy(update={"clean": claim.clean[::-1]}),
        claim.model_copy(update={"spread": spread.model_copy(update={"plus": spread.minus})}),
    ]
    draws = np.array(
        [
            Disclosure.of(each, name, nonce).licences()[name]
            for each, name, nonce in product(claims, ("Acme", "Acme "), (NONCE, "ce" * 32))
        ]
    )
    agreement = (draws @ draws.T - 512 * np.eye(len(draws))) / 512**0.5
    assert np.abs(agreement).max() < 5
    assert abs(draws.mean()) < 5 / draws.size**0.5
    assert new_nonce() != new_nonce()


def test_every_block_and_view_that_an_owner_could_pick_is_paid_for():
    spread = marked().spread
    starts = range(probe_sets.count_blocks(marked()))
    every = {each for start in starts for each in probe_sets.spread_sets(spread, start)}
    assert sum(1 / each.cells(view) for each in every for view in ORDINARY_VIEWS) == pytest.approx(
        1
    )


@pytest.mark.parametrize(
    ("bits", "derived", "level"),
    [
        (104, 1, "any_verifier"),
        (103, 1, "honest_verifier"),
        (184, 0, "honest_verifier"),
        (23, 1, None),
    ],
)
def test_the_level_needs_a_derived_draw_and_2_to_the_minus_100(bits, derived, level):
    counts = {"matches": bits, "bits": bits, "views": 4, "ordinal": 1, "audit_ordinal": 1}
    test = Statistic(name="licence_code", view="plain", counts=counts | {"derived": derived})
    assert bounds.p_value(test) == 2.0 ** (4 - bits)
    assert levels.level_of(test) == level


def test_the_two_marks_levels_are_stated_apart():
    disclosure, api = leak(claim=marked(40), firing=1)
    claim, licences = disclosure.claim, disclosure.licences()
    derived = DrawFacts(2, 1, derived=disclosure.derived())

    quick = simulate(claim, licences, api.answer, draws=derived)
    assert (quick.level, quick.code_level) == ("honest_verifier", "honest_verifier")
    assert quick.seal_level == "any_verifier"
    assert "The licensee's name is sound only if the verifier is honest" in quick.summary

    full = simulate(claim, licences, api.answer, draws=derived, until=2**-100)
    assert full.code_p_value <= 2**-100 and full.level == "any_verifier"
    assert "sound whoever ran the verifier" in full.summary
    assert "shown only by a recheck" in full.summary

    old = simulate(claim, licences, api.answer, draws=DrawFacts(2, 1), until=2**-100)
    assert (old.code_p_value, old.level) == (full.code_p_value, "honest_verifier")


def test_a_seal_that_no_verifier_drew_counts_only_at_the_higher_level():
    for triggers, level in ((40, "any_verifier"), (24, None)):
        claim = make_marked(make_seal(triggers=triggers, carriers=4), draw=SealDraw())
        outcome = simulate(claim, {}, Simulated(claim, firing=1).answer)
        assert (outcome.level, outcome.verdict == "copy") == (level, bool(level))


def test_no_level_is_stated_without_a_copy():
    claim = make_claim()
    outcome = simulate(claim, {"A": seeded_signs(64, 0)}, lambda query, view: "Forest")
    assert (outcome.level, outcome.code_level, outcome.seal_level) == (None, None, None)
    assert "sound" not in outcome.summary
