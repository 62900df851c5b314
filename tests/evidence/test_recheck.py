"""What a recheck concludes, from simulated answers."""

import numpy as np
import pytest

from tests.claiming import make_claim
from tests.marking import Simulated, copy_margins, make_marked, make_seal, make_spread
from tests.packing import NONCE, leak, marked
from wvprompt.audit.recheck import rounds_for, weigh
from wvprompt.claims.plan import Plan
from wvprompt.evidence.disclosure import Disclosure


def recheck(disclosure, answer, budget=10_000):
    rounds, sent = rounds_for(disclosure, Plan(disclosure.claim, 100, 0), budget), 0
    for current in rounds:
        rounds.record(current, {query: answer(query, current.name) for query in current.queries})
        sent += len(current.queries)
    return weigh(disclosure, rounds.outcome(sent))


@pytest.mark.parametrize("view", ["plain", "upside down"])
def test_it_goes_on_until_no_number_of_tries_explains_the_match(view):
    disclosure, api = leak(view=view)
    found = recheck(disclosure, api.answer)
    assert (found.verdict, found.licensee, found.level) == ("copy", "Leaky", "any_verifier")
    assert found.p_value == found.code_p_value == found.tests[0].p_value <= 2**-100


def test_another_name_or_nonce_names_nobody():
    _, api = leak(claim=marked(40), firing=1)
    for name, nonce in (("Honest", NONCE), ("Leaky", "ee" * 32)):
        found = recheck(Disclosure.of(marked(40), name, nonce), api.answer)
        assert (found.verdict, found.licensee) == ("copy", None)
        assert found.p_value == found.seal_p_value <= 2**-100
        assert "No licensee is named" in found.summary


def test_signs_that_the_owner_fitted_to_an_innocent_api_are_no_copy():
    claim, chance = marked(), np.random.default_rng(0)
    innocent = Simulated(claim, claim.spread.margins + chance.normal(0, 2, 1024), firing=0)
    surprise = np.sign(innocent.margins) - np.tanh(np.array(claim.spread.margins) / 1.8)
    fitted = np.sign(claim.spread.responses.T @ surprise).astype(int).tolist()
    found = recheck(Disclosure.of(claim, "Framed", None, fitted), innocent.answer)
    assert found.code_p_value <= 2**-100
    assert (found.verdict, found.licensee, found.level) == ("inconclusive", None, None)
    assert "rests on the owner's word" in found.summary


def test_a_match_short_of_the_level_says_what_it_rests_on():
    claim = make_marked(make_seal(triggers=16, carriers=8), make_spread(probes=512, bits=64))
    disclosure, api = leak(claim=claim)
    found = recheck(disclosure, api.answer)
    assert 2**-100 < found.code_p_value < 1e-9
    assert (found.verdict, found.licensee, found.level) == ("inconclusive", None, None)
    assert found.summary.count("rests on an honest verifier") == 2


def test_another_licensees_copy_is_not_laid_on_this_one():
    disclosure = Disclosure.of(marked(), "Honest", NONCE)
    margins = copy_margins(marked(), leak()[0].licences()["Leaky"])
    found = recheck(disclosure, Simulated(marked(), margins, firing=0).answer)
    assert found.verdict == "no_evidence"
    assert "no other licence was tested" in found.summary


def test_marks_too_small_for_the_level_clear_nobody():
    claim = make_claim(bits=64)

    def answer(query, _):
        if query.kind == "probe":
            return claim.classes[claim.probes[query.item].plus]
        return claim.classes[claim.clean[query.item].label]

    found = recheck(Disclosure.of(claim, "Leaky", NONCE), answer)
    assert found.verdict == "inconclusive"
    assert "too few to recognise even an exact copy at p <= 2^-100" in found.summary


def test_a_budget_that_ends_early_clears_nobody():
    api = Simulated(marked(), marked().spread.margins, firing=0)
    found = recheck(leak()[0], api.answer, budget=600)
    assert found.verdict == "inconclusive"
    assert "budget of 600" in found.summary
